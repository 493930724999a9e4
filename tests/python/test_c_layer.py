"""The second-order C-layer, its dynamic fields and its connection tables."""

import pickle

import numpy as np
import peer_networks
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from oracle import assert_close, check, normal
from strategies import pairs

import hubel as hb
from hubel import nn

maps = st.sampled_from([1, 2, 3, 4, 7, 16, 21])


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("kind", ["square", "own", "assigned"])
@given(
    st.integers(1, 3),
    maps,
    maps,
    pairs(1, 30),
    pairs(1, 5),
    st.integers(1, 2),
    st.integers(0, 2),
    st.booleans(),
    st.integers(1, 4),
)
def test_values_and_gradients(kind, batch, inputs, outputs, sides, kernel, stride, padding, second_order, threads):
    neurons = [(side + 2 * padding - k) // stride + 1 for side, k in zip(sides, kernel, strict=True)]
    assume(min(neurons) >= 1)
    hb.set_num_threads(threads)
    rng = np.random.default_rng(sum(sides))
    bank, assignment = rng.integers(0, 25, (5, *kernel)), rng.integers(-1, 5, neurons)
    assigned = np.broadcast_to(np.concatenate([bank, 0 * bank[:1]])[assignment], (batch, *neurons, *kernel)).copy()
    fields = {"square": None, "own": rng.integers(0, 25, assigned.shape), "assigned": assigned}[kind]

    def layer(f, x, weight, bias, square_weight=None):
        if f is hb and kind == "assigned":
            return hb.c_layer(x, weight, square_weight, bias, bank, stride, padding, assignment=assignment)
        return f.c_layer(x, weight, square_weight, bias, None if fields is None else f.tensor(fields), stride, padding)

    arrays = [normal(rng, batch, inputs, *sides), normal(rng, outputs, inputs, *kernel), normal(rng, outputs)]
    check(layer, *arrays, *[normal(rng, outputs, inputs, *kernel)] * second_order)


def test_wide_maps_with_many_blocks(rng):
    fields = rng.integers(0, 25, (2, 9, 403, 2, 3))
    check(
        lambda f, x, w: f.c_layer(x, w, None, None, f.tensor(fields)),
        normal(rng, 2, 3, 10, 405),
        normal(rng, 70, 3, 2, 3),
    )


def test_the_papers_numbering_of_offsets():
    table = [[9, 10, 11, 12, 13], [14, 1, 2, 3, 15], [16, 4, 0, 5, 17], [18, 6, 7, 8, 19], [20, 21, 22, 23, 24]]
    x, one = np.float32(table)[None, None], np.ones((1, 1, 1, 1))
    for index in range(25):
        assert hb.c_layer(x, one, fields=np.full((1, 5, 5, 1, 1), index))[0, 0, 2, 2].item() == index


def test_drawn_fields_have_their_distribution_and_repeat_under_a_seed():
    # Each neuron's output is how far its template moved its tap.
    x = np.broadcast_to(np.arange(90.0 * 90).reshape(90, 90), (8, 1, 90, 90))
    layer = nn.CLayer(1, 2, 1, 1, nn.Fields(np.reshape([5, 7, 13], (3, 1, 1)), rate=0.3), activation=None)
    layer.weight.fill_(1)

    def moves(seed, threads=2):
        hb.manual_seed(seed)
        hb.set_num_threads(threads)
        return (layer(x).numpy() - x)[:, :, 2:-2, 2:-2]

    drawn = moves(0)
    np.testing.assert_allclose([(drawn == move).mean() for move in (0, 1, 90, -178)], [0.7, 0.1, 0.1, 0.1], atol=0.006)
    np.testing.assert_array_equal(drawn[:, 0], drawn[:, 1])
    np.testing.assert_array_equal(drawn, moves(0, threads=5))
    for other in (drawn[::-1], drawn[:, :, ::-1], moves(1)):
        assert (drawn == other).mean() == pytest.approx(0.52, abs=0.015)
    layer.eval()
    assert not moves(0).any()


@pytest.mark.usefixtures("instruction_set")
def test_all_three_passes_use_the_same_drawn_fields(rng):
    x, weight = normal(rng, 3, 2, 40, 33), normal(rng, 5, 2, 3, 3)
    bank = rng.integers(0, 25, (4, 3, 3))
    # The same seed on a layer of one tap shows which template each neuron draws.
    hb.manual_seed(7)
    probe = hb.c_layer(
        np.ones((3, 1, 38, 31)) * np.arange(31),
        np.ones((1, 1, 1, 1)),
        fields=np.reshape([16, 4, 5, 17], (4, 1, 1)),
        rate=0.5,
    )
    moves = probe.numpy()[:, 0, :, 2:-2] - np.arange(2, 29)
    choice = np.pad(np.select([moves == move for move in (-2, -1, 1, 2)], range(4), 4), ((0, 0), (0, 0), (2, 2)))
    fields = np.concatenate([bank, 0 * bank[:1]])[choice]

    def layer(f, x, weight):
        if f is not hb:
            return f.c_layer(x, weight, fields=f.tensor(fields))[..., 2:-2]
        hb.manual_seed(7)
        return hb.c_layer(x, weight, fields=bank, rate=0.5)[..., 2:-2]

    check(layer, x, weight)


@pytest.mark.parametrize("radius", [1, 2])
def test_random_banks_keep_their_radius(radius):
    bank = nn.CLayer(1, 1, 5, fields=nn.Fields(400, radius)).templates.numpy()
    assert_close(np.bincount(bank.ravel()), np.full((2 * radius + 1) ** 2, bank.size / (2 * radius + 1) ** 2), 0.08)


def test_connection_tables_equal_masked_dense_weights(rng):
    table = [[2, 0], [1], [0, 1, 2]]
    sparse, dense = nn.CLayer(3, 3, (2, 3), connections=table), nn.CLayer(3, 3, (2, 3))
    links = tuple(zip(*[(out, source) for out, sources in enumerate(table) for source in sources], strict=True))
    for name in ("weight", "square_weight"):
        getattr(sparse, name).copy_(normal(rng, 6, 2, 3) / 5)
        getattr(dense, name).zero_()[links] = getattr(sparse, name).detach()
    x = normal(rng, 2, 3, 6, 7)
    for layer in (sparse, dense):
        layer(x).sum().backward()
    assert_close(pickle.loads(pickle.dumps(sparse))(x), dense(x))
    assert_close(sparse.square_weight.grad, dense.square_weight.grad.numpy()[links])


def test_lecuns_network_has_its_parameter_count():
    assert sum(p.numel() for p in hb.models.lenet_norb(order=1).parameters()) == 90_857
    net = hb.models.lenet_norb(order=(1, 2, 1), fields=(None, None, "dynamic"))
    assert [(layer.square_weight is not None, hasattr(layer, "templates")) for layer in list(net)[:5:2]] == [
        (False, False),
        (True, False),
        (False, True),
    ]


def test_the_s_layer(rng):
    ours, theirs = nn.SLayer(5, 3), peer_networks.SLayer(5, 3).double()
    for parameter, twin in zip(ours.parameters(), theirs.parameters(), strict=True):
        twin.data = twin.new_tensor(parameter.normal_(0, 0.2).numpy())
    check(lambda f, x: (ours if f is hb else theirs)(x), normal(rng, 2, 5, 7, 10))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nn.CLayer(2, 2, 3, order=3), "order must be 1 or 2"),
        (lambda: nn.CLayer(2, 2, 3, fields=np.full((4, 3, 3), 25)), "holds the index 25"),
        (lambda: nn.CLayer(2, 2, 3, fields=np.zeros((4, 2, 3), int)), r"shape \(count, 3, 3\)"),
        (lambda: nn.CLayer(2, 2, 3, connections=[[0], [2]]), "output map 1 reads"),
        (lambda: hb.c_layer(hb.ones(1, 1, 2, 2), hb.ones(1, 1, 2, 2), fields=np.full((1, 1, 1, 2, 2), -1)), "index -1"),
        (lambda: nn.CLayer(1, 1, 2, fields=nn.Fields(2, assignment=[[2]]))(hb.ones(1, 1, 2, 2)), "names template 2"),
    ],
)
def test_bad_fields_and_tables_are_named(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_the_peer_makes_its_tensors_on_the_networks_device():
    devices = set()

    class Noting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            devices.update(part.device.type for part in (result, *args) if isinstance(part, torch.Tensor))
            return result

    net, x = peer_networks.lenet_norb("dynamic").to("meta"), torch.zeros(2, 2, 96, 96, device="meta")
    with Noting():
        net(x)
    assert devices == {"meta"}
