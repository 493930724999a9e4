"""Layers with batch norm and an activation inside their kernels, and with both gradients from one kernel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import Function, check, normal
from strategies import generators, pairs, threads

import hubel as hb

pytestmark = pytest.mark.usefixtures("instruction_set")

ACTIVATIONS = {
    "none": lambda f, z, other: z,
    "relu": lambda f, z, other: f.relu(z),
    "leaky": lambda f, z, other: f.leaky_relu(z, 0.1),
    "steep": lambda f, z, other: f.leaky_relu(z, 1.5),
    "residual": lambda f, z, other: f.relu(z + other),
    "silu": lambda f, z, other: f.silu(z + other),
    "gelu": lambda f, z, other: f.gelu(z + other),
}


def block(activation, settings, skips=False):
    def run(f, x, other, weight, scale, shift):
        a = ACTIVATIONS[activation](f, f.batch_norm(x, None, None, scale, shift, True), other)
        # With a small eps, the scale would cancel and its gradient would be rounding alone.
        y = f.batch_norm(f.conv2d(a, weight, **settings), None, None, training=True, eps=100.0)
        return y + other.mean() + (a.mean((1, 2, 3), True) if skips else 0)

    return run


def arrays_for(rng, shape, maps, side, groups=1):
    """The activation's inputs keep clear of 0, where rounding would decide a rectifier's gradient."""
    batch, channels, height, width = shape
    signs = rng.permuted(np.tile(np.arange(batch * height * width) % 2 * 2 - 1, (channels, 1)), axis=1)
    x = (signs * rng.uniform(1, 2, signs.shape)).reshape(channels, batch, height, width).swapaxes(0, 1)
    other, shift = rng.uniform(-0.1, 0.1, shape), rng.uniform(-0.1, 0.1, channels)
    weight = normal(rng, maps, channels // groups, side, side)
    return [a.astype(np.float32) for a in (x, other, weight, rng.uniform(1, 2, channels), shift)]


def kernels_of(function, arrays):
    module = Function(lambda _, *parameters: function(hb, *parameters), *arrays)
    trainer = hb.Trainer(module, hb.optim.SGD(module.parameters()), lambda y, _: (y * y).sum())
    return [row.operations for row in trainer.profile(np.zeros(1), np.zeros(1), 1).rows]


@given(
    st.integers(2, 4),
    st.sampled_from([3, 16, 19, 40]),
    pairs(7, 24),
    st.sampled_from([1, 3, 3, 4, 5, 7]),
    st.integers(1, 2),
    st.sampled_from(["auto", "winograd", "depthwise"]),
    st.sampled_from(list(ACTIVATIONS)),
    threads,
    generators,
)
def test_a_block_between_batch_norms(batch, channels, sides, side, stride, kind, activation, count, rng):
    hb.set_num_threads(count)
    hb.set_conv_algorithm("winograd" if kind == "winograd" else "auto")
    maps, groups = (channels, channels) if kind == "depthwise" else (int(rng.integers(2, 70)), 1)
    function = block(
        activation, {"stride": stride, "padding": side // 2, "groups": groups}, skips=activation == "none" or side == 5
    )
    check(function, *arrays_for(rng, (batch, channels, *sides), maps, side, groups))


@pytest.mark.cpu
@pytest.mark.parametrize("activation", ["relu", "leaky", "residual", "silu"])
@pytest.mark.parametrize(
    ("shape", "maps", "side", "stride", "groups"),
    [
        ((6, 21, 37, 30), 21, 3, 1, 21),
        ((6, 40, 37, 30), 40, 5, 2, 40),
        ((6, 21, 37, 30), 70, 1, 1, 1),
        ((6, 70, 37, 30), 19, 1, 1, 1),
        ((12, 19, 47, 50), 24, 3, 1, 1),
        ((14, 16, 93, 90), 18, 4, 2, 1),
    ],
)
def test_one_kernel_makes_both_gradients(shape, maps, side, stride, groups, activation, rng):
    hb.set_conv_algorithm("winograd")
    function = block(activation, {"stride": stride, "padding": side // 2, "groups": groups})
    arrays = arrays_for(rng, shape, maps, side, groups)
    assert any("input_grad" in kernel and "weight_grad" in kernel for kernel in kernels_of(function, arrays))
    check(function, *arrays)


SHARING = {
    "a weight used twice": lambda f, x, w: f.conv2d(f.tanh(f.conv2d(x, w, None, 1, 1, 1, 20)), w, None, 1, 1, 1, 20),
    "an input used twice": lambda f, x, w: f.conv2d(x, w, None, 1, 1, 1, 20) * f.conv2d(x, w * 2, None, 1, 2, 2, 20),
    "a weight made of the input": lambda f, x, w: f.conv2d(x, w * x.mean((0, 2, 3))[:, None, None, None], groups=20),
}


@pytest.mark.parametrize("name", SHARING)
def test_joined_gradients_add_to_those_of_other_uses(name, rng):
    check(SHARING[name], normal(rng, 3, 20, 9, 11) + 1, normal(rng, 20, 1, 3, 3) / 3)
