"""The rival poolings against their formulas, the registry of names, and replacing poolings."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from oracle import assert_close, assert_same_state, normal

import hubel as hb
from hubel import nn
from hubel.pooling import POOLS


def head(p, x, name):
    hidden = F.relu(F.linear(x.mean((2, 3)), p["hidden.weight"], p["hidden.bias"]))
    return F.linear(hidden, p[f"{name}.weight"], p[f"{name}.bias"])[:, :, None, None]


def mixed(share, w):
    return share * w.amax(-1) + (1 - share) * w.mean(-1)


def detail_preserving(p, x, w):
    d = (w - w.mean(-1, True)) ** 2 + 1e-3
    weights = p["alpha"].exp() + (d / d.mean(-1, True)) ** (p["power"].exp() / 2)
    return (weights * w).sum(-1) / weights.sum(-1)


# From the parameters, the input and its windows along the last axis to the output in evaluation.
FORMULAS = {
    "StochasticPool": lambda p, x, w: (w * w).sum(-1) / w.sum(-1),
    "MixedPool": lambda p, x, w: mixed(p["mix"].sigmoid(), w),
    "GatedPool": lambda p, x, w: mixed((w @ p["weight"].flatten()).sigmoid(), w),
    "DetailPreservingPool": detail_preserving,
    "GuidedPool": lambda p, x, w: (w * (head(p, x, "sharpness").sigmoid()[..., None] * w).softmax(-1)).sum(-1),
    "ISPGaussPool": lambda p, x, w: (
        w.mean(-1) + F.softplus(head(p, x, "mu") + 0 * head(p, x, "sigma")) * w.std(-1, correction=0)
    ),
    "HalfGaussPool": lambda p, x, w: (
        w.mean(-1) + F.softplus(head(p, x, "sigma")) * math.sqrt(2 / math.pi) * w.std(-1, correction=0)
    ),
}


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(("window", "stride"), [((2, 2), 2), ((3, 2), 1)])
def test_values_and_gradients(name, window, stride, rng):
    layer = getattr(nn, name)(*[18] * ("Gauss" in name or "Guided" in name), window, stride).eval()
    theirs = {
        key: torch.tensor(p.normal_(0, 0.3).numpy(), dtype=torch.float64, requires_grad=True)
        for key, p in layer.named_parameters()
    }
    x = hb.tensor(np.abs(normal(rng, 3, 18, 7, 9)), requires_grad=True)
    twin = torch.tensor(x.numpy(), dtype=torch.float64, requires_grad=True)
    expected = FORMULAS[name](theirs, twin, twin.unfold(2, window[0], stride).unfold(3, window[1], stride).flatten(-2))
    (layer(x) ** 2).sum().backward()
    (expected**2).sum().backward()
    assert_close(hb.compile(layer, np.ones((1, 18, 4, 4)))(x), expected)
    assert_close(x.grad, twin.grad)
    for key, parameter in layer.named_parameters():
        assert_close(parameter.grad, theirs[key].grad, what=key)


def test_stochastic_pooling_picks_in_proportion():
    x = hb.tensor(np.tile([[0.0, 1.0], [3.0, 6.0]], (50, 40, 10, 10)), requires_grad=True)
    y = nn.StochasticPool()(x)
    y.sum().backward()
    np.testing.assert_allclose([(y.numpy() == value).mean() for value in (1, 3, 6)], [0.1, 0.3, 0.6], atol=0.004)
    np.testing.assert_array_equal(x.grad, x.numpy() == y.numpy().repeat(2, 2).repeat(2, 3))
    for training in (True, False):
        assert nn.StochasticPool().train(training)(np.zeros((1, 1, 2, 2))).item() == 0


def test_gaussian_poolings_draw_standard_normal_noise():
    x = np.tile([[1.0, 3.0], [1.0, 3.0]], (50, 4, 10, 10))
    half, isp = nn.HalfGaussPool(4), nn.ISPGaussPool(4)
    for parameter in [*half.parameters(), *isp.parameters()]:
        parameter.zero_()
    magnitude = (half(x).numpy() - 2) / math.log(2)
    noise = 2 * np.log(np.expm1(isp(x).numpy() - 2))
    moments = [magnitude.mean(), (magnitude**2).mean(), noise.mean(), noise.var()]
    np.testing.assert_allclose(moments, [math.sqrt(2 / math.pi), 1, 0, 1], atol=0.03)


def small_network():
    body = nn.Conv2d(2, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Conv2d(6, 4, 1), nn.AvgPool2d(2)
    return nn.Sequential(nn.Sequential(*body), nn.Flatten(), nn.Linear(4 * 3 * 2, 3))


@pytest.mark.parametrize("name", POOLS)
def test_every_pooling_trains_alike_eagerly_planned_copied_and_loaded(name, rng, tmp_path):
    x, labels = normal(rng, 5, 2, 11, 9), np.arange(5) % 3
    net = hb.replace_pooling(small_network(), name, x)
    hb.compile(net, x[:1]).save(tmp_path / "net.hubel")
    eager, loaded = copy.deepcopy(net), hb.load(tmp_path / "net.hubel").to_module()
    for module in (net, loaded):
        hb.manual_seed(3)
        hb.Trainer(module, hb.optim.SGD(module.parameters(), lr=0.5)).step(x, labels)
    hb.manual_seed(3)
    hb.cross_entropy(eager(x), labels).backward()
    hb.optim.SGD(eager.parameters(), lr=0.5).step()
    assert_same_state(loaded.state_dict(), net.state_dict())
    assert_close(hb.compile(loaded, x)(x), eager.eval()(x))


def test_replacing_finds_channels_and_geometry_by_itself(rng):
    x = normal(rng, 2, 2, 11, 9)
    for net in (small_network(), hb.compile(small_network(), x).to_module()):
        hb.replace_pooling(net, "strided-linear")
        assert [
            (layer.in_channels, layer.kernel_size, layer.stride, layer.padding) for layer in (net[0][2], net[0][4])
        ] == [(6, (3, 3), (2, 2), (1, 1)), (4, (2, 2), (2, 2), (0, 0))]
        assert net(x).shape == (2, 3)
    assert repr(hb.replace_pooling(hb.models.net_d("nn-4-1"), "gfgp")) == repr(hb.models.net_d("gfgp"))


@pytest.mark.parametrize(
    ("net", "name", "words"),
    [
        (small_network(), "nn-field", "pass an example input"),
        (small_network(), "min", "unknown pooling"),
        (nn.Sequential(nn.MaxPool2d(2, ceil_mode=True)), "perceptron", "ceil_mode"),
        (nn.Sequential(nn.ReLU()), "max", "no pooling layer"),
    ],
)
def test_a_replacement_that_fails_changes_nothing(net, name, words):
    before = repr(net)
    with pytest.raises(ValueError, match=words):
        hb.replace_pooling(net, name)
    assert repr(net) == before
