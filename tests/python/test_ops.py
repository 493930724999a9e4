"""Values and gradients of the operations without windows, on drawn shapes and every instruction set."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from oracle import assert_close, check, normal
from strategies import generators

import hubel as hb

pytestmark = pytest.mark.usefixtures("instruction_set")
any_shape = shapes.array_shapes(min_dims=1, max_dims=5, max_side=7)

UNARY = {
    "neg": lambda f, x: -x,
    "abs": lambda f, x: x.abs(),
    "sqrt": lambda f, x: (x.abs() + 0.1).sqrt(),
    "exp": lambda f, x: f.exp(x * 8),
    "log": lambda f, x: f.log(x.abs() * 100),
    "erf": lambda f, x: f.erf(x * 1.5),
    "small erf": lambda f, x: f.erf(x * 1e-3),
    "square": lambda f, x: x**2,
    "fifth power": lambda f, x: x**5,
    "fractional power": lambda f, x: x.abs() ** -1.3,
    "clamp": lambda f, x: x.clamp(-0.5, 1),
    "relu": lambda f, x: f.relu(x),
    "leaky_relu": lambda f, x: f.leaky_relu(x, 0.2),
    "sigmoid": lambda f, x: f.sigmoid(x * 3),
    "tanh": lambda f, x: f.tanh(x * 2),
    "scaled tanh": lambda f, x: f.scaled_tanh(x * 2),
    "small tanh": lambda f, x: f.tanh(x * 1e-3),
    "gelu": lambda f, x: f.gelu(x * 2),
    "gelu tanh": lambda f, x: f.gelu(x * 2, approximate="tanh"),
    "silu": lambda f, x: f.silu(x * 3),
    "softplus": lambda f, x: f.softplus(x * 4),
    "numbers": lambda f, x: 2 / (x * x + 1) - (3 - x) * 0.5,
}
BINARY = {
    "add": lambda f, a, b: a + b,
    "sub": lambda f, a, b: a - b,
    "mul": lambda f, a, b: a * b,
    "div": lambda f, a, b: a / (b.abs() + 1),
    "maximum": lambda f, a, b: f.maximum(a, b),
    "minimum": lambda f, a, b: f.minimum(a, b),
    "where": lambda f, a, b: f.where(a > b, a * 2, b),
}


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.parametrize("shape", [(37,), (3, 19, 5, 7), (70, 301)])
def test_unary(name, shape, rng):
    check(UNARY[name], normal(rng, *shape))


@pytest.mark.parametrize("name", BINARY)
@given(shapes.mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=6), generators)
def test_broadcasting(name, drawn, rng):
    check(BINARY[name], *(normal(rng, *shape) for shape in drawn.input_shapes))


@pytest.mark.parametrize("other", [(), (40, 1, 1), (6, 40, 1, 1), (6, 1, 23, 21), (21,), (6, 1, 1, 1), (40, 23, 21)])
def test_broadcasting_over_images(other, rng):
    check(lambda f, a, b: a * b + b, normal(rng, 6, 40, 23, 21) + 1, normal(rng, *other))


def test_very_wide_rows(rng):
    check(lambda f, a, b: f.relu(a * b), normal(rng, 3, 20001), normal(rng, 20001))
    check(lambda f, a, b: f.relu(a + b), normal(rng, 5, 9001), normal(rng, 9001))


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons(name, rng):
    a, b = rng.integers(0, 3, (2, 5, 9)).astype(np.float32)
    np.testing.assert_array_equal(getattr(hb, name)(a, b), getattr(torch, name)(torch.tensor(a), torch.tensor(b)))


@pytest.mark.parametrize("name", ["sum", "mean", "amax", "amin"])
@given(st.data(), any_shape, st.booleans(), generators)
def test_reductions(name, data, shape, keepdim, rng):
    axes = data.draw(shapes.valid_tuple_axes(len(shape), min_size=1))
    check(lambda f, x: getattr(x, name)(axes, keepdim), normal(rng, *shape) + 2)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3), (2, 3), (1,), (0,), (0, 3), (2,)])
def test_large_reductions(axes, rng):
    x = normal(rng, 9, 35, 31, 29) + 1
    check(lambda f, x: x.mean(axes) + x.amax(axes) + x.var(axes) + x.std(axes), x)


def test_equal_maxima_share_the_gradient():
    check(lambda f, x: x.amax(1), np.float32([[1, 3, 3], [2, 2, 2]]))


@given(st.data(), any_shape, generators)
def test_argmax_gives_the_first_maximum(data, shape, rng):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x = rng.integers(0, 3, shape).astype(np.float32)
    np.testing.assert_array_equal(hb.argmax(x, axis), x.argmax(axis))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("shape", "axis"), [((5, 11), 1), ((5, 11), 0), ((2, 7, 3, 5), 1), ((2, 7, 3, 5), -1)])
def test_softmax(name, shape, axis, rng):
    check(lambda f, x: getattr(f, name)(x, axis), normal(rng, *shape) + 100)


@given(st.tuples(*[st.integers(1, 150)] * 3), st.booleans(), generators)
def test_linear(sizes, bias, rng):
    rows, depth, columns = sizes
    arrays = [normal(rng, rows, depth) + 1, normal(rng, columns, depth) + 1, normal(rng, columns)]
    check(lambda f, *tensors: f.linear(*tensors), *arrays[: 2 + bias])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((7,), (7,)),
        ((7,), (7, 3)),
        ((4, 7), (7,)),
        ((3, 20, 33), (3, 33, 70)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((2, 3, 4, 5), (5, 6)),
        ((1700, 300), (300, 21)),
        ((5, 3000), (3000, 130)),
    ],
)
def test_matmul(a, b, rng):
    check(lambda f, a, b: a @ b, normal(rng, *a), normal(rng, *b))


@given(st.data(), any_shape, generators)
def test_reshape_and_permute(data, shape, rng):
    order = data.draw(st.permutations(range(len(shape))))
    target = data.draw(st.permutations([*shape, *[1] * data.draw(st.integers(0, 2))]))
    check(lambda f, x: x.permute(order).reshape(target).flatten(min(1, len(target) - 1)), normal(rng, *shape))


@given(st.data(), any_shape, st.sampled_from([np.float32, np.int64, np.uint8]), generators)
def test_indexing_follows_numpy(data, shape, dtype, rng):
    x = rng.integers(0, 200, shape).astype(dtype)
    key = data.draw(shapes.basic_indices(shape, allow_newaxis=True, max_dims=6))
    if x[key].size:
        np.testing.assert_array_equal(hb.tensor(x)[key].numpy(), x[key], strict=True)
    else:
        with pytest.raises(ValueError, match="selects nothing"):
            hb.tensor(x)[key]


@pytest.mark.parametrize(
    "function",
    [
        lambda f, x: x[1:, ::2, -1, None, 1:4],
        lambda f, x: x.flip((1, 3)),
        lambda f, x: x.transpose(1, 2).squeeze(0).unsqueeze(-1),
        lambda f, x: x[:, :1].expand(-1, 4, -1, -1),
        lambda f, x: f.stack(x.chunk(3, 1), 2),
        lambda f, x: x.detach() * x,
    ],
)
def test_rearranging(function, rng):
    check(function, normal(rng, 3, 18, 5, 7))


@given(st.data(), any_shape, generators)
def test_cat(data, shape, rng):
    axis = data.draw(st.integers(0, len(shape) - 1))
    other = (*shape[:axis], data.draw(st.integers(1, 20)), *shape[axis + 1 :])
    check(lambda f, a, b: f.cat([a, b, a], axis), normal(rng, *shape), normal(rng, *other))


@pytest.mark.parametrize("mode", ["constant", "replicate", "reflect"])
@given(st.tuples(*[st.integers(-1, 3)] * 4), generators)
def test_pad(mode, amounts, rng):
    value = 1.5 if mode == "constant" else 0.0
    check(lambda f, x: f.pad(x, amounts, mode, value), normal(rng, 2, 3, 5, 6))


@given(
    st.sampled_from([(9,), (4, 5), (3, 5, 4), (150,), (2, 3, 2, 3)]),
    st.integers(2, 40),
    st.sampled_from(["mean", "sum", "none"]),
    st.sampled_from([0.0, 0.1]),
    st.booleans(),
    generators,
)
def test_cross_entropy(label_shape, classes, reduction, smoothing, weighted, rng):
    labels = rng.integers(0, classes, label_shape)
    labels.flat[1::3] = 255
    weights = rng.uniform(0.5, 2, classes).astype(np.float32).astype(np.float64)

    def loss(f, logits):
        weight = f.tensor(weights) if weighted else None
        return f.cross_entropy(
            logits, f.tensor(labels), weight, ignore_index=255, reduction=reduction, label_smoothing=smoothing
        )

    check(loss, normal(rng, label_shape[0], classes, *label_shape[1:]) * 3)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_other_losses(reduction, rng):
    x, target = normal(rng, 6, 5, 3, 2) * 4, rng.uniform(0, 1, (6, 5, 3, 2)).astype(np.float32)
    weights = np.float64([0.5, 2])
    check(lambda f, a, b: f.mse_loss(a, b, reduction=reduction), x, target)
    check(lambda f, a, b: f.l1_loss(a, b, reduction=reduction), x, target)
    check(lambda f, a, b: f.cross_entropy(a, b, reduction=reduction, label_smoothing=0.2), x, target)
    check(lambda f, a, b: f.binary_cross_entropy_with_logits(a, b, reduction=reduction), x, target)
    check(
        lambda f, a: f.binary_cross_entropy_with_logits(
            a, f.tensor(target.astype(float)), f.tensor(weights), reduction=reduction, pos_weight=f.tensor(weights + 1)
        ),
        x,
    )


@given(st.sampled_from([(), (5,), (3, 4), (17, 19)]), st.integers(4, 9), st.integers(1, 70), st.booleans(), generators)
def test_batch_norm(sides, batch, channels, training, rng):
    means, variances = (
        normal(rng, channels).astype(float),
        rng.uniform(0.5, 2, channels).astype(np.float32).astype(float),
    )

    def normalise(f, x, weight, bias):
        running = (None, None) if training else (f.tensor(means), f.tensor(variances))
        return f.relu(f.batch_norm(x, *running, weight, bias, training))

    check(normalise, normal(rng, batch, channels, *sides) + 1, normal(rng, channels), normal(rng, channels) + 1)


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "sigmoid", "tanh", "softplus", "relu", "abs"])
def test_extreme_arguments(name):
    x = np.float32([-np.inf, -1e30, -200, -80, -1, 0, 1e-30, 1e-8, 1, 80, 88.5, 200, 1e30, np.inf, np.nan])
    expected = getattr(torch.nn.functional, name, None) or getattr(torch, name)
    np.testing.assert_allclose(getattr(hb, name)(x), expected(torch.tensor(x)), rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("name", ["silu", "gelu"])
def test_smooth_rectifiers_and_their_gradients_far_from_zero(name):
    values = [-1e15, -200, -90, -30, -6, -1e-20, 0, 6, 30, 90, 200, 1e15, np.nan]
    ours, theirs = hb.tensor(values, requires_grad=True), torch.tensor(values, dtype=torch.float64, requires_grad=True)
    found, expected = getattr(hb, name)(ours), getattr(torch.nn.functional, name)(theirs)
    found.sum().backward()
    expected.sum().backward()
    np.testing.assert_allclose(found.detach(), expected.detach(), rtol=1e-5, atol=1e-30)
    np.testing.assert_allclose(ours.grad, theirs.grad, rtol=1e-5, atol=1e-30)


def test_random_numbers_have_their_distributions():
    uniform, gaussian = hb.rand(200, 1000).numpy(), hb.randn(200, 1000).numpy()
    assert 0 <= uniform.min() < uniform.max() < 1
    assert_close(np.histogram(uniform, 10, (0, 1))[0], np.full(10, 20000), 0.02)
    np.testing.assert_allclose([gaussian.mean(), gaussian.var(), (gaussian**4).mean()], [0, 1, 3], atol=0.06)
    assert abs(np.corrcoef(gaussian[:-1].ravel(), gaussian[1:].ravel())[0, 1]) < 0.01


def test_dropout_scales_what_it_keeps():
    x = hb.ones(100, 1000, requires_grad=True)
    y = hb.dropout(x, 0.25)
    y.sum().backward()
    np.testing.assert_allclose(np.unique(y), [0, 4 / 3])
    assert abs((y.numpy() == 0).mean() - 0.25) < 0.01
    np.testing.assert_array_equal(x.grad, y)
    assert not hb.dropout(x, 1).numpy().any()


@given(st.data(), any_shape, generators)
def test_index_select(data, shape, rng):
    axis = data.draw(st.integers(0, len(shape) - 1))
    indices = rng.integers(0, shape[axis], 9)
    check(lambda f, x: x.index_select(axis, f.tensor(indices)), normal(rng, *shape))
    with pytest.raises(ValueError, match=f"index {shape[axis]} is out of range"):
        hb.zeros(shape).index_select(axis, [shape[axis]])
