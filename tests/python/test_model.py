"""Tracing: open sizes, guards, and training a loaded model."""

import copy
import operator
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import Function, assert_close, assert_same_state, normal

import hubel as hb
from hubel import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MLPPool(4))
        self.skip = nn.Identity()
        self.head = nn.Sequential(nn.Dropout(0.2), nn.BatchNorm1d(8), nn.Linear(8, 5))

    def forward(self, x):
        x = self.body(x)
        n, c, h, w = x.shape
        x = (self.skip(x) + x)[:, :, : h // 2 + 1]
        return self.head(x.reshape(n, c, -1).sum(2) / (h * w))


def reloaded(module, example, tmp_path):
    hb.compile(module, example).save(tmp_path / "net.hubel")
    return hb.load(tmp_path / "net.hubel")


def test_batch_height_and_width_stay_open(rng, tmp_path):
    net = Net()
    net(normal(rng, 4, 3, 8, 8))
    before = net.state_dict()
    model = reloaded(net, normal(rng, 1, 3, 8, 8), tmp_path)
    assert net.training
    assert_same_state(net.state_dict(), before)
    for shape in [(1, 3, 8, 8), (7, 3, 13, 6), (2, 3, 2, 40)]:
        x = normal(rng, *shape)
        assert_close(model(x), net.eval()(x))


def test_a_model_owns_its_weights(rng):
    net, x = Net(), normal(rng, 2, 3, 8, 8)
    model = hb.compile(net, x)
    expected = net.eval()(x)
    for module in (net, model.to_module()):
        hb.Trainer(module, hb.optim.SGD(module.parameters(), lr=1)).step(x, [0, 1])
    assert_close(model(x), expected)


def test_a_branch_on_a_size_becomes_a_guard():
    model = hb.compile(Function(lambda x: x * 2 if x.shape[1] > 4 else x), np.ones((1, 6)))
    assert model(np.ones((3, 5))).sum().item() == 30
    with pytest.raises(ValueError, match=r"traced where 4 < input.shape\[1\] was true"):
        model(np.ones((1, 4)))


@pytest.mark.parametrize(
    "use", [lambda n: sum(range(n)), lambda n: n**0.5, lambda n: n / 2, float, lambda n: {3: 1}[n], np.sqrt]
)
def test_a_size_used_as_a_number_is_never_silently_fixed(use):
    model = hb.compile(Function(lambda x: x * use(x.shape[0])), np.ones(3))
    assert_close(model(np.ones(3)), np.full(3, use(3)))
    with pytest.raises(ValueError, match=r"traced where input.shape\[0\] was 3"):
        model(np.ones(4))


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot be read while tracing"),
        (lambda x: hb.tensor(x.numpy()), "cannot be read while tracing"),
        (lambda x: x * random.random(), "draws random numbers"),
        (lambda x: x + np.random.rand(2), "draws random numbers"),
        (lambda x: None, "returned no tensor"),
    ],
)
def test_what_a_trace_cannot_hold_is_refused(forward, words):
    with pytest.raises(ValueError, match=words):
        hb.compile(Function(forward), np.ones(2))


def test_several_inputs_and_outputs(tmp_path):
    module = nn.Module()
    module.forward = lambda a, b: (a + b, {"first": a}, (a * b).argmax(0))
    model = reloaded(module, (np.ones(2), np.ones(2)), tmp_path)
    assert [y.tolist() for y in model(np.float32([1, 2, 3]), np.ones(3))] == [[2, 3, 4], [1, 2, 3], 2]
    assert [port.name for port in model.inputs] == ["input0", "input1"]


@pytest.mark.parametrize(
    "change",
    [
        lambda net: None,
        lambda net: net.body.freeze(),
        lambda net: net.head.freeze(),
        lambda net: net.get_submodule("head.1").eval(),
        lambda net: net.set_submodule("head.2", nn.Linear(8, 3)),
        lambda net: net.set_submodule("body.3", nn.MaxPool2d(3)),
        lambda net: setattr(net, "skip", Function(operator.mul, [2.0])),
        lambda net: setattr(net.body[0], "weight", nn.Parameter(hb.randn(8, 3, 3, 3))),
    ],
)
def test_a_loaded_model_trains_as_its_original(change, rng, tmp_path):
    original, x = Net(), normal(rng, 6, 3, 10, 12)
    loaded = reloaded(original, normal(rng, 1, 3, 8, 8), tmp_path).to_module()
    for net in (original, loaded):
        hb.manual_seed(1)
        change(net)
        trainer = hb.Trainer(net, hb.optim.SGD(net.parameters(), lr=0.1, weight_decay=0.1))
        for _ in range(3):
            trainer.step(x, [0, 1, 2, 0, 1, 2])
    assert_same_state(loaded.state_dict(), original.state_dict())
    other = normal(rng, 3, 3, 20, 9)
    for twin in (loaded, copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))):
        assert_close(reloaded(twin, x, tmp_path)(other), original.eval()(other))
    assert_close(loaded.eval().body(other), original.body(other))


def test_flags_and_factors_survive(rng, tmp_path):
    net = Net()
    net.body[1].freeze()
    loaded = reloaded(net, normal(rng, 2, 3, 8, 8), tmp_path).to_module()

    def describe(module):
        return [(name, p.requires_grad, p.lr_factor, p.decay_factor) for name, p in module.named_parameters()]

    assert (describe(loaded), repr(loaded)) == (describe(net), repr(net))
    loaded.unfreeze()(normal(rng, 2, 3, 8, 8))
    assert loaded.body[1].num_batches_tracked.item() == 1


@pytest.mark.parametrize("untraceable", [lambda x: float(x.sum()), lambda x: random.random()])
def test_a_module_that_traces_only_in_evaluation_still_compiles(untraceable):
    module = Function(lambda x: x * untraceable(x) if module.training else x + 1)
    model = hb.compile(module, np.ones(2))
    assert model(np.ones(1)).item() == 2
    with pytest.raises(ValueError, match="tracing it in training mode failed"):
        model.to_module()(np.ones(2))


def test_threads_share_one_model(rng):
    model = hb.compile(Net(), normal(rng, 1, 3, 8, 8))
    inputs = [normal(rng, 1 + index % 3, 3, 8 + index % 11, 32) for index in range(200)]
    with ThreadPoolExecutor(6) as pool:
        for x, y in zip(inputs, list(pool.map(model, inputs)), strict=True):
            np.testing.assert_array_equal(y, model(x))


def test_wrong_inputs_are_named(rng):
    model = hb.compile(Net(), normal(rng, 1, 3, 8, 8))
    with pytest.raises(TypeError, match=r"got uint8; predict\(\) takes 8-bit images"):
        model(np.zeros((1, 3, 8, 8), np.uint8))
    with pytest.raises(ValueError, match="expected 4 axes"):
        model(np.zeros((3, 8, 8)))
    with pytest.raises(ValueError, match=r"2 class names for an output of shape \(1, 5\)"):
        hb.compile(Net(), normal(rng, 1, 3, 8, 8), classes=["a", "b"])
