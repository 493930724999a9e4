"""Convolution, perceptrons and pooling against PyTorch, on drawn shapes and every instruction set."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from oracle import assert_close, check, normal
from strategies import generators, pairs, threads

import hubel as hb

pytestmark = pytest.mark.usefixtures("instruction_set")
channels = st.sampled_from([1, 2, 3, 8, 15, 17, 33, 70])


def fits(sides, kernel, padding, dilation=(1, 1)):
    return all(s + 2 * p >= d * (k - 1) + 1 for s, k, p, d in zip(sides, kernel, padding, dilation, strict=True))


def check_convolution(rng, shape, maps, kernel, **settings):
    weight = normal(rng, maps, shape[1] // settings.get("groups", 1), *kernel) + 0.2
    check(lambda f, *tensors: f.conv2d(*tensors, **settings), normal(rng, *shape) + 0.2, weight, normal(rng, maps))


@given(
    st.integers(1, 4),
    channels,
    channels,
    pairs(1, 19),
    pairs(1, 5),
    pairs(1, 3),
    pairs(0, 3),
    pairs(1, 2),
    st.sampled_from([1, 1, 2, 3]),
    threads,
    generators,
)
def test_convolution(batch, inputs, maps, sides, kernel, stride, padding, dilation, groups, count, rng):
    assume(fits(sides, kernel, padding, dilation))
    hb.set_num_threads(count)
    check_convolution(
        rng,
        (batch, inputs * groups, *sides),
        maps * groups,
        kernel,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


@given(
    st.integers(1, 4), channels, pairs(1, 30), pairs(1, 5), pairs(1, 3), pairs(0, 3), pairs(1, 2), threads, generators
)
def test_depthwise_convolution(batch, maps, sides, kernel, stride, padding, dilation, count, rng):
    assume(fits(sides, kernel, padding, dilation))
    hb.set_num_threads(count)
    check_convolution(
        rng, (batch, maps, *sides), maps, kernel, stride=stride, padding=padding, dilation=dilation, groups=maps
    )


@pytest.mark.cpu
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
@given(
    st.integers(1, 5),
    channels,
    channels,
    pairs(1, 25),
    pairs(0, 3),
    st.sampled_from([2, 3, 3, 3, 4, 5, 6, 7]),
    st.sampled_from([(1, 1), (1, 1), (1, 2), (1, 3), (2, 1), (2, 1)]),
    st.sampled_from([1, 1, 2]),
    threads,
    generators,
)
def test_both_algorithms_for_square_kernels(
    algorithm, batch, inputs, maps, sides, padding, side, steps, groups, count, rng
):
    stride, dilation = steps
    sides = [size + max(side - 3, 0) * dilation for size in sides]
    assume(fits(sides, (side, side), padding, (dilation, dilation)))
    hb.set_num_threads(count)
    hb.set_conv_algorithm(algorithm)
    check_convolution(
        rng,
        (batch, inputs * groups, *sides),
        maps * groups,
        (side, side),
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("tile", "side"),
    [
        (points - side + 1, side)
        for side, least in {2: 4, 3: 4, 4: 6, 5: 6, 6: 8, 7: 8}.items()
        for points in range(least, 9)
    ],
)
def test_each_of_winograds_rules(tile, side, rng):
    hb.set_conv_algorithm("winograd")
    shape, layer = (200, 70, tile + side - 1, tile + side - 1), hb.nn.Conv2d(70, 33, side)
    profile = hb.Trainer(layer, hb.optim.SGD(layer.parameters()), lambda y, _: y.sum()).profile(
        normal(rng, *shape), np.zeros(200), 1
    )
    assert f"convolve[winograd {tile}x{tile}]" in str(profile)
    check_convolution(rng, shape, 33, (side, side))


@pytest.mark.cpu
@pytest.mark.parametrize(("shape", "maps", "stride"), [((2, 300, 7, 8), 290, 1), ((3, 270, 13, 12), 300, 2)])
def test_many_weights_for_few_tiles_are_transformed_on_the_way(shape, maps, stride, rng):
    hb.set_conv_algorithm("winograd")
    check_convolution(rng, shape, maps, (3, 3), stride=stride, padding=1)


@pytest.mark.cpu
@given(st.integers(1, 3), channels, channels, pairs(2, 14), st.integers(3, 8), st.integers(0, 2), threads, generators)
def test_transposed_convolution_by_winograds_phases(batch, inputs, maps, sides, side, padding, count, rng):
    hb.set_num_threads(count)
    hb.set_conv_algorithm("winograd")
    arrays = normal(rng, batch, inputs, *sides) + 0.2, normal(rng, inputs, maps, side, side) + 0.2, normal(rng, maps)
    extra = rng.integers(0, 2, 2).tolist()
    check(lambda f, *tensors: f.conv_transpose2d(*tensors, 2, padding, extra), *arrays)


@pytest.mark.cpu
def test_a_long_sum_for_the_weights_stays_accurate(rng):
    hb.set_num_threads(1)
    # With inputs of 1, each weight's gradient is the sum of the output's.
    weight, gradient = hb.zeros(8, 8, 7, 7).requires_grad_(), hb.randn(100, 8, 150, 150)
    hb.conv2d(hb.ones(100, 8, 156, 156), weight).backward(gradient)
    sums = gradient.numpy().sum((0, 2, 3), np.float64)
    assert_close(weight.grad, np.broadcast_to(sums[:, None, None, None], weight.shape))


@pytest.mark.parametrize(
    ("shape", "maps", "kernel", "settings"),
    [
        ((2, 300, 9, 9), 280, 3, {"padding": 1}),
        ((20, 64, 16, 16), 96, 3, {"padding": 1}),
        ((1, 16, 10, 530), 16, 3, {"padding": 1}),
        ((2, 3, 70, 410), 20, 7, {"padding": 3, "stride": 2}),
        ((3, 600, 7, 7), 300, 1, {}),
        ((2, 40, 30, 30), 1100, 1, {}),
        ((3, 48, 41, 37), 64, 3, {"padding": 4, "dilation": 4, "groups": 2}),
        ((1, 1100, 9, 40), 1100, 3, {"padding": 1, "groups": 1100}),
        ((2, 130, 15, 15), 270, 3, {"stride": 2}),
        ((2, 24, 30, 30), 24, 3, {"padding": 12, "dilation": 12}),
        ((2, 8, 33, 33), 8, 2, {"stride": 40}),
        ((2, 520, 9, 9), 520, 3, {"padding": 1, "groups": 520}),
        ((1, 4, 12, 700), 4, 5, {"groups": 4}),
        ((2, 5, 9, 9), 10, 4, {"padding": "same", "groups": 5}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions_with_many_blocks(shape, maps, kernel, settings, rng):
    check_convolution(rng, shape, maps, (kernel, kernel), **settings)


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("algorithm", "expected"), [("auto", "winograd"), ("direct", "direct"), ("winograd", "winograd")]
)
def test_the_switch_picks_the_algorithm_of_all_three_passes(algorithm, expected, rng):
    hb.set_conv_algorithm(algorithm)
    net = hb.nn.Sequential(hb.nn.Conv2d(32, 32, 3, padding=1), hb.nn.Conv2d(32, 32, 3, padding=1))
    x = normal(rng, 8, 32, 16, 16)
    table = str(hb.Trainer(net, hb.optim.SGD(net.parameters()), hb.nn.MSELoss()).profile(x, x, repeats=1))
    for name in ("convolve", "convolve_input_grad", "convolve_weight_grad"):
        assert f"{name}[{expected}" in table


@given(
    st.integers(1, 4),
    channels,
    pairs(1, 30),
    pairs(1, 4),
    pairs(1, 4),
    pairs(0, 2),
    st.sampled_from([1, 4, 9, 16]),
    st.booleans(),
    threads,
    generators,
)
def test_perceptron(batch, maps, sides, window, stride, padding, units, bias, count, rng):
    assume(fits(sides, window, padding))
    hb.set_num_threads(count)
    arrays = [normal(rng, batch, maps, *sides) + 1, normal(rng, units, *window) + 1, normal(rng, units)]
    check(lambda f, *tensors: f.perceptron(*tensors, stride=stride, padding=padding), *arrays[: 2 + bias])


@pytest.mark.parametrize("kind", ["max", "average"])
@given(
    st.integers(1, 3),
    channels,
    pairs(1, 40),
    pairs(1, 5),
    pairs(1, 4),
    pairs(0, 2),
    st.booleans(),
    st.booleans(),
    threads,
    generators,
)
def test_pooling(kind, batch, maps, sides, kernel, stride, padding, ceil_mode, option, count, rng):
    padding = tuple(min(p, k // 2) for p, k in zip(padding, kernel, strict=True))
    dilation = (2, 3) if option and kind == "max" and min(sides) >= 3 else (1, 1)
    assume(fits(sides, kernel, padding, dilation))
    hb.set_num_threads(count)
    # Few distinct values make ties, which go to the first maximum.
    x = rng.integers(1, 6, (batch, maps, *sides)).astype(np.float32)
    if kind == "max":
        check(lambda f, x: f.max_pool2d(x * 2, kernel, stride, padding, dilation, ceil_mode), x)
    else:
        check(lambda f, x: f.avg_pool2d(x * 2, kernel, stride, padding, ceil_mode, option), x)


@given(st.integers(1, 3), channels, pairs(1, 40), pairs(1, 12), generators)
def test_adaptive_average_pooling(batch, maps, sides, output, rng):
    check(lambda f, x: f.adaptive_avg_pool2d(x, output), normal(rng, batch, maps, *sides) + 1)


@pytest.mark.parametrize("shape", [(2, 300, 23, 70), (1, 3, 300, 301)])
def test_pooling_with_many_bands(shape, rng):
    x = normal(rng, *shape)
    check(lambda f, x: f.max_pool2d(x, 3, 2, 1) + f.avg_pool2d(x, 2, ceil_mode=True) + f.adaptive_avg_pool2d(x, 1), x)
    check(lambda f, x: f.max_pool2d(x, 3, 1, 1, 4), x)


@pytest.mark.parametrize("pool", ["max_pool2d", "avg_pool2d"])
def test_a_fused_block(pool, rng):
    def block(f, x, first, second, weight, bias):
        y = f.relu(f.batch_norm(f.conv2d(x, first, padding=1), None, None, weight, bias, True))
        y = f.silu(f.batch_norm(f.conv2d(y, second, padding=1), None, None, weight, bias, True) + y)
        return getattr(f, pool)(y * f.sigmoid(y.mean((2, 3), True)), 2)

    check(
        block,
        normal(rng, 5, 3, 13, 14),
        normal(rng, 24, 3, 3, 3),
        normal(rng, 24, 24, 3, 3),
        normal(rng, 24),
        normal(rng, 24),
    )


@given(
    st.integers(1, 3),
    channels,
    channels,
    pairs(1, 9),
    pairs(1, 4),
    pairs(1, 3),
    pairs(0, 2),
    pairs(1, 2),
    st.integers(1, 2),
    generators,
)
def test_transposed_convolution(batch, inputs, maps, sides, kernel, stride, padding, dilation, groups, rng):
    extra = [int(rng.integers(max(pair))) for pair in zip(stride, dilation, strict=True)]
    spans = np.multiply(np.subtract(sides, 1), stride) + np.multiply(dilation, np.subtract(kernel, 1)) + 1
    assume((spans > np.multiply(padding, 2)).all())
    arrays = normal(rng, batch, inputs * groups, *sides) + 0.2, normal(rng, inputs * groups, maps, *kernel) + 0.2
    check(
        lambda f, *tensors: f.conv_transpose2d(*tensors, stride, padding, extra, groups, dilation),
        *arrays,
        normal(rng, maps * groups),
    )


@pytest.mark.parametrize(
    ("shape", "maps", "kernel", "settings", "algorithm"),
    [
        ((3, 4, 45, 61), 2, (5, 4), {}, "planar"),
        ((2, 2, 20, 300), 1, (5, 5), {"padding": 2, "dilation": (2, 1)}, "planar"),
        ((9, 3, 30, 30), 2, (7, 7), {"padding": 1}, "planar"),
        ((3, 20, 21, 35), 2, (4, 3), {"stride": 2, "padding": 1}, "patches"),
        ((5, 24, 6, 6), 50, (6, 6), {}, "patches"),
    ],
)
def test_convolutions_with_few_channels_or_pixels(shape, maps, kernel, settings, algorithm, rng):
    check_convolution(rng, shape, maps, kernel, **settings)
    if hb.get_instruction_set() != "avx512" or hb.get_default_device() != "cpu":
        return  # Narrower vectors waste fewer lanes, and may choose otherwise.
    net = hb.nn.Sequential(hb.nn.BatchNorm2d(shape[1]), hb.nn.Conv2d(shape[1], maps, kernel, **settings))
    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters()), lambda y, _: (y * y).mean())
    assert f"[{algorithm}]" in str(
        [row.operations for row in trainer.profile(normal(rng, *shape), np.zeros(shape[0]), 1).rows]
    )


@pytest.mark.parametrize(
    ("mode", "corners"), [("nearest", None), ("nearest-exact", None), ("bilinear", False), ("bilinear", True)]
)
@given(
    st.integers(1, 2), channels, pairs(2, 25), pairs(1, 40) | st.sampled_from([0.5, 0.75, 1.5, 2.0, 2.25]), generators
)
def test_interpolate(mode, corners, batch, maps, sides, target, rng):
    amount = {"size": target} if isinstance(target, tuple) else {"scale_factor": target}
    check(
        lambda f, x: 2 * f.interpolate(x, mode=mode, align_corners=corners, **amount),
        normal(rng, batch, maps, *sides) + 1,
    )
    check(lambda f, x: f.interpolate(x, mode=mode, align_corners=corners, **amount), normal(rng, 1, maps, *sides) + 1)


@given(st.integers(1, 3), st.integers(1, 9), pairs(1, 7), st.integers(1, 4), generators)
def test_pixel_shuffle(batch, maps, sides, factor, rng):
    check(lambda f, x: f.pixel_shuffle(x, factor), normal(rng, batch, maps * factor**2, *sides))
    check(lambda f, x: f.pixel_unshuffle(x, factor), normal(rng, batch, maps, *np.multiply(sides, factor)))


@given(st.integers(1, 3), channels, pairs(1, 15), pairs(1, 4), pairs(1, 4), pairs(0, 2), generators)
def test_windows(batch, maps, sides, window, stride, padding, rng):
    assume(fits(sides, window, padding))

    def unfold(f, x):
        if f is hb:
            return hb.windows(x, window, stride, padding)
        return f.unfold(x, window, 1, padding, stride).view(batch, maps, window[0] * window[1], -1)

    check(unfold, normal(rng, batch, maps, *sides))
