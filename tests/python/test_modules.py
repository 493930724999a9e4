"""Modules: their parts, modes, state, copies and errors."""

import copy
import gc
import pickle
import weakref

import numpy as np
import peer_networks
import pytest
import torch
from oracle import assert_close, assert_same_state, normal

import hubel as hb
from hubel import nn

LAYERS = [
    ("Conv2d", (4, 6, (3, 2)), {"stride": 2, "padding": 1, "groups": 2}),
    ("Conv2d", (4, 6, 3), {"padding": "same", "dilation": 2, "bias": False}),
    ("Conv2d", (4, 6, 3), {"padding": (1, 2), "padding_mode": "reflect"}),
    ("Linear", (7, 3), {}),
    ("BatchNorm2d", (4,), {"eps": 0.1}),
    ("BatchNorm2d", (4,), {"affine": False, "track_running_stats": False}),
    ("MaxPool2d", (3,), {"stride": 2, "ceil_mode": True}),
    ("AvgPool2d", (3, 2, 1), {"count_include_pad": False}),
    ("AdaptiveAvgPool2d", ((2, 3),), {}),
    ("Flatten", (2,), {}),
    ("ConvTranspose2d", (4, 6, 3), {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2}),
    ("Upsample", (), {"scale_factor": (2, 1.5)}),
    ("Upsample", ((9, 4),), {"mode": "bilinear", "align_corners": True}),
    ("PixelShuffle", (2,), {}),
    ("Softmax", (1,), {}),
    ("LeakyReLU", (0.3,), {}),
    ("GELU", ("tanh",), {}),
    *[(name, (), {}) for name in ("Identity", "ReLU", "Sigmoid", "Tanh", "GELU", "SiLU")],
]
duplicators = pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])


class Skip(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.MLPPool(4), nn.Dropout(0.1))
        self.twin = nn.Conv2d(3, 3, 3, padding=1)
        self.twin.weight = self.body[0].weight
        self.scale = nn.Parameter(np.ones(1))
        self.register_buffer("shift", np.ones(1))
        self.gain = 2

    def forward(self, x):
        return self.gain * self.twin(self.body(x)) * self.scale + self.shift


@pytest.mark.parametrize(("name", "arguments", "options"), LAYERS)
def test_layers_match_pytorch_from_its_state_dict(name, arguments, options, rng):
    theirs, ours = getattr(torch.nn, name)(*arguments, **options).double(), getattr(nn, name)(*arguments, **options)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    x = normal(rng, 3, 4, 6, 7)
    for training in (True, False):
        expected = theirs.train(training)(torch.tensor(x).double())
        assert_close(ours.train(training)(x), expected)
    assert_close(pickle.loads(pickle.dumps(ours))(x), expected)
    assert_close(pickle.loads(pickle.dumps(hb.compile(ours, x)))(x), expected)


def test_initial_weights_have_pytorchs_range():
    weight = nn.Conv2d(25, 200, 2).weight.numpy()
    np.testing.assert_allclose([weight.min(), weight.max(), weight.std()], [-0.1, 0.1, 0.1 / 3**0.5], rtol=0.02)
    assert nn.init.kaiming_normal_(nn.Linear(50, 400).weight).std().item() == pytest.approx(0.2, rel=0.02)
    assert nn.init.xavier_uniform_(nn.Linear(50, 150).weight).std().item() == pytest.approx(0.1, rel=0.02)


@pytest.mark.parametrize(
    ("name", "pool"), [("net_a", "perceptron"), ("net_b", "nn-16-1"), ("net_c", "nn-4-1"), ("net_c", "strided")]
)
def test_the_zoo_matches_its_pytorch_twins(name, pool, rng):
    ours, theirs = getattr(hb.models, name)(pool), getattr(peer_networks, name)(pool).double()
    theirs.load_state_dict({key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()})
    x = normal(rng, 4, 3, 32, 32)
    assert_close(ours(x), theirs(torch.tensor(x).double()))


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("net_d", {"pool": "perceptron"}, (2, 3, 67, 75)),
        ("net_d", {"pool": "max", "upscale": "transposed"}, (2, 3, 64, 97)),
        ("lenet_norb", {"fields": "dynamic", "connections": False}, (2, 2, 96, 96)),
    ],
)
def test_the_other_networks_match_their_twins_as_models(name, options, shape, rng):
    ours, theirs = getattr(hb.models, name)(**options), getattr(peer_networks, name)(**options).double().eval()
    for parameter in ours.parameters():
        parameter.add_(hb.randn_like(parameter), 0.01)
    theirs.load_state_dict({key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()})
    x = normal(rng, *shape)
    assert_close(hb.compile(ours, np.zeros((1, shape[1], 96, 96)))(x), theirs(torch.tensor(x).double()))


def test_parts_are_listed_once_and_stay_the_same_objects():
    net = Skip()
    names = [name for name, _ in net.named_parameters()]
    assert names[:3] == ["scale", "body.0.weight", "body.0.bias"]
    assert "twin.weight" not in names
    assert "twin.weight" in net.state_dict()
    assert next(net.parameters()) is net.scale
    assert net.get_submodule("body.2.1") is net.body[2][1]
    assert len(list(net.buffers())) == 4


@duplicators
def test_copies_are_whole_and_independent(duplicate, rng):
    net, x = Skip(), normal(rng, 2, 3, 8, 8)
    net(x)
    net.body[3].p = 0.3
    net.body[1].freeze()
    state = hb.get_rng_state()
    twin = duplicate(net.eval())
    assert hb.get_rng_state() == state
    np.testing.assert_array_equal(twin(x), net(x))
    assert twin.twin.weight is twin.body[0].weight
    assert (twin.body[3].p, twin.body[2][0].weight.lr_factor, twin.body[1].weight.requires_grad) == (0.3, 0.1, False)
    assert repr(twin) == repr(net)
    twin.scale.zero_()
    assert net.scale.item() == 1


def test_load_state_dict_lists_every_problem_and_changes_nothing():
    net = Skip()
    before = net.state_dict()
    state = {key: value.numpy() + 1 for key, value in before.items() if key != "scale"} | {"shift": np.ones(2), "x": 1}
    with pytest.raises(
        ValueError, match=r"'shift' has shape \(2,\), expected \(1,\); missing keys: scale; unexpected keys: x"
    ):
        net.load_state_dict(state)
    assert_same_state(net.state_dict(), before)
    assert net.load_state_dict(state | {"shift": [5]}, strict=False) == (["scale"], ["x"])
    assert net.shift.item() == 5


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        (
            (50, 32, 32, 3),
            r"^Conv2d 'body.0': expected 3 input channels, got 32 in shape \(50, 32, 32, 3\); shapes are",
        ),
        ((0, 3, 8, 8), r"^Conv2d 'body.0': expected shape \(N, 3, H, W\) with no size 0, got \(0, 3, 8, 8\)"),
        ((2, 3, 1, 1), "^MLPPool 'body.2': the input is too small"),
    ],
)
def test_errors_name_the_layer_on_every_path(shape, words):
    net = Skip()
    model, trainer = hb.compile(net, np.zeros((2, 3, 8, 8))), hb.Trainer(net, hb.optim.SGD(net.parameters()))
    for run in (net, model, lambda x: trainer.step(x, np.zeros(len(x), int))):
        with pytest.raises(ValueError, match=words):
            run(np.zeros(shape))


def test_a_subclass_of_a_layer_keeps_its_own_forward(rng):
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layer, x = Doubled(3, 2), normal(rng, 4, 3)
    assert_close(hb.compile(nn.Sequential(layer), x)(x), 2 * hb.linear(x, layer.weight, layer.bias))


def test_settings_are_readable_and_never_silently_ignored():
    layer = nn.Conv2d(3, 4, 3, bias=False)
    assert (layer.out_channels, layer.kernel_size, layer.bias) == (4, (3, 3), None)
    with pytest.raises(ValueError, match="'stride' cannot be changed"):
        layer.stride = 2
    with pytest.raises(TypeError, match=r"Linear: an argument has the wrong type; got \[3.5, 2"):
        nn.Linear(3.5, 2)
    with pytest.raises(TypeError, match=r"nn\.Parameter"):
        layer.weight = hb.zeros(4, 3, 3, 3)


def test_containers():
    net = nn.Sequential(nn.Linear(2, 3), nn.ReLU()).append(nn.Linear(3, 4))
    net[-1] = nn.Linear(3, 5)
    assert (len(net), net(np.ones((1, 2))).shape, net[:2](np.ones((1, 2))).shape) == (3, (1, 5), (1, 3))
    with pytest.raises(TypeError, match=r"got torch\.nn"):
        nn.Sequential(torch.nn.ReLU())
    with pytest.raises(ValueError, match="part of itself"):
        net.append(net)
    with pytest.raises(TypeError, match="no forward pass"):
        nn.ModuleList([nn.ReLU()])(np.ones(1))


def test_descriptions():
    net = nn.Sequential(nn.Flatten(), nn.Linear(1200, 2))
    assert repr(net).splitlines()[2] == "  (1): Linear(in_features=1200, out_features=2, bias=True)"
    lines = net.summary(np.zeros((5, 3, 20, 20))).splitlines()
    assert lines[2].split() == ["1", "Linear", "(5,", "2)", "2,402"]
    assert lines[3] == "2,402 parameters, 2,402 trainable"


def test_a_trained_module_is_freed(rng):
    net = Skip()
    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters()), lambda y, _: y.mean())
    trainer.step(normal(rng, 2, 3, 8, 8), np.zeros(2))
    alive = weakref.ref(net)
    del net, trainer
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("kind", ["CrossEntropyLoss", "BCEWithLogitsLoss"])
def test_keywords_are_matched_by_name(kind, rng):
    x, target = normal(rng, 4, 3), rng.dirichlet(np.ones(3), 4)
    loss, expected = getattr(nn, kind)(), getattr(torch.nn, kind)()(torch.tensor(x).double(), torch.tensor(target))
    for call in loss, loss.forward:
        assert_close(call(target=target, input=x), expected)
        assert_close(call(x, target=target), expected)
        for args, keywords in [((), {"labels": target, "logits": x}), ((target,), {"input": x}), ((), {"target": x})]:
            with pytest.raises(TypeError, match=f"{kind} takes its tensors in order, or as 'input' and 'target'"):
                call(*args, **keywords)


def test_a_replaced_part_gets_keyword_arguments_in_their_places():
    class Difference(nn.Module):
        def forward(self, a: KnownOnlyToTypeCheckers, b):  # noqa: F821
            return a - b

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.part = Difference()

        def forward(self, x):
            return self.part(b=x, a=3 * x)

    net = hb.compile(Net(), np.ones((1, 1))).to_module()
    net.set_submodule("part", Difference())
    assert net(np.ones((1, 1))).item() == 2
