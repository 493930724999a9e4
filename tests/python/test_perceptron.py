"""The perceptron layers: their parameter counts, initial weights and composition."""

import numpy as np
import peer_networks
import pytest
import torch
from oracle import assert_close, normal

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
