"""The perceptron layers: their parameter counts, initial weights and composition."""

import numpy as np
import peer_networks
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_close, check, normal

import hubel as hb
from hubel import nn


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("name", "pool", "added"),
    [
        ("net_a", "strided", 82_112),
        ("net_a", "perceptron", 10),
        ("net_a", "nn-4-1", 50),
        ("net_b", "strided", 184_608),
        ("net_b", "nn-16-1", 194),
        ("net_c", "strided", 344_512),
        ("net_c", "perceptron", 15),
        ("net_c", "nn-4-1", 75),
        ("net_a", "perceptron-no-bias", 8),
        ("net_a", "nn-4-relu-1-relu", 50),
        ("net_a", "nn-z", 960),
        ("net_a", "nn-field", 1_600),
        ("net_a", "nn-tensor", 122_880),
        ("net_b", "stochastic", 0),
        ("net_b", "mixed", 2),
        ("net_b", "dpp", 4),
        ("net_b", "gated", 18),
        ("net_b", "gfgp", 46_080 + 432),  # The paper leaves out the biases.
        ("net_b", "isp-gauss", 69_840),
        ("net_d", "perceptron", 32),
    ],
)
def test_the_papers_parameter_counts(name, pool, added):
    make = getattr(hb.models, name)
    assert count(make(pool)) - count(make("max")) == added


def test_a_perceptron_starts_as_average_pooling(rng):
    x = normal(rng, 2, 3, 9, 9)
    assert_close(nn.PerceptronPool(3)(x), hb.avg_pool2d(x, 3))
    assert [count(layer) for layer in (nn.PerceptronPool(2, bias=False), nn.PerceptronPool(8), nn.MLPPool(16))] == [
        4,
        65,
        97,
    ]


def test_patterns_are_turned_and_never_repeat():
    weights = nn.PerceptronPool(2, units=16, init="pattern").weight.numpy()
    turns = [np.rot90(image, turn) for image in (weights[0], weights[0].T) for turn in range(4)]
    assert {w.tobytes() for w in weights[:8]} == {w.tobytes() for w in turns}
    assert len({w.tobytes() for w in weights}) == 16
    signs = {tuple(np.sign(nn.PerceptronPool(2, init="pattern").weight.numpy()).flat) for _ in range(40)}
    assert signs == {(1, 1, 1, 1), (1, -1, 1, -1), (1, 1, -1, -1), (1, -1, -1, 1)}


@pytest.mark.parametrize("hidden", [4, 16, (16, 4)])
def test_a_stack_keeps_the_signals_size(hidden):
    for _ in range(20):
        assert 0.8 <= nn.MLPPool(hidden)(np.ones((1, 1, 2, 2))).item() <= 1.0001


@pytest.mark.parametrize("hidden", [4, 16, (16, 4)])
@pytest.mark.parametrize(("activation", "last"), [(None, None), (None, "relu"), ("relu", "tanh"), ("sigmoid", None)])
def test_stacks_match_their_layers_in_pytorch(hidden, activation, last, rng):
    pool = nn.MLPPool(hidden, activation=activation, output_activation=last)
    for parameter in pool.parameters():
        parameter.copy_(normal(rng, *parameter.shape) * 0.3 + 0.1)
    theirs = [torch.tensor(p.numpy(), dtype=torch.float64, requires_grad=True) for p in pool.parameters()]
    x = normal(rng, 2, 5, 9, 6)
    expected = torch.tensor(x).double()
    for index in range(len(pool)):
        expected = peer_networks.perceptron(expected, *theirs[2 * index : 2 * index + 2])
        if name := last if index == len(pool) - 1 else activation:
            expected = getattr(torch, name)(expected)
    (pool(x) ** 2).sum().backward()
    (expected**2).sum().backward()
    assert_close(pool(x), expected)
    for ours, oracle in zip(pool.parameters(), theirs, strict=True):
        assert_close(ours.grad, oracle.grad)


def test_a_linear_stack_is_one_pass(rng):
    x = normal(rng, 2, 8, 8, 8)
    assert [row.operations for row in hb.compile(nn.MLPPool(16), x).profile(x, repeats=1).rows] == ["perceptron"]


def test_perceptrons_train_slowly_and_without_decay():
    pool = nn.PerceptronPool(2)
    pool(np.ones((1, 1, 2, 2))).backward()
    hb.optim.SGD(pool.parameters(), lr=1, weight_decay=0.5).step()
    assert_close(pool.weight, np.full((1, 2, 2), 0.15))


def test_the_counts_of_the_global_perceptron_and_the_upscalers():
    net = hb.models.net_b(global_perceptron=True)
    assert (count(net) - count(hb.models.net_b("max")), net[-3].weight.lr_factor) == (75, 0.001)
    assert [count(layer) for layer in hb.models.net_d().up] == [20, 20, 20, 80]


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("sharing", ["channel", "field", "tensor"])
@given(
    st.sampled_from([1, 5, 18]),
    st.integers(1, 3),
    st.integers(1, 3),
    st.integers(0, 1),
    st.sampled_from([1, 4, 9]),
    st.booleans(),
)
def test_perceptrons_that_are_not_shared(sharing, channels, window, stride, padding, units, bias):
    rng = np.random.default_rng(0)
    layer = nn.PerceptronPool(
        (window, 2), stride, units, padding=padding, sharing=sharing, channels=channels, input_size=(7, 5)
    )

    def pool(f, x, weight, *biases):
        if f is hb:
            return hb.perceptron(x, weight, *biases, stride=stride, padding=padding)
        spread = (channels, 1, 1) if sharing == "channel" else weight.shape[:-3]
        taps = f.pad(x, (padding,) * 4).unfold(2, window, stride).unfold(3, 2, stride)
        y = (taps.unsqueeze(4) * weight.view(*spread, units, window, 2)).sum((-2, -1)) + sum(
            b.view(*spread, units) for b in biases
        )
        return f.pixel_shuffle(y.permute(0, 1, 4, 2, 3).flatten(1, 2), round(units**0.5))

    arrays = [normal(rng, 3, channels, 7, 5), normal(rng, *layer.weight.shape), normal(rng, *layer.bias.shape)]
    check(pool, *arrays[: 2 + bias])
    with pytest.raises(ValueError, match="has perceptrons for"):
        layer(np.zeros((1, channels + 1, 17, 5)))


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_the_upscaler_starts_as_interpolation_and_matches_pytorch(scale, rng):
    ours, theirs = nn.PerceptronUpscale(scale), peer_networks.PerceptronUpscale(scale).double()
    ramp = np.add.outer(10 * np.arange(3), np.arange(5))[None, None].astype(float)
    places = [np.minimum(np.arange(size * scale) / scale, size - 1) for size in (3, 5)]
    assert_close(ours(ramp)[0, 0], np.add.outer(10 * places[0], places[1]))

    ours.load_state_dict({key: normal(rng, *value.shape) for key, value in ours.state_dict().items()})
    theirs.load_state_dict({key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()})
    check(lambda f, x: (ours if f is hb else theirs)(x), normal(rng, 2, 5, 3, 7))
