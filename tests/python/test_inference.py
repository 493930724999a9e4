"""What only a model's plan does, against PyTorch."""

import ctypes
import mmap

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import TORCH, Function, assert_close, check, normal
from strategies import generators, pairs, threads

import hubel as hb

pytestmark = pytest.mark.usefixtures("instruction_set")
channels = st.sampled_from([1, 3, 16, 19, 40, 70])


def planned(function, x, *weights):
    """Checks `function(library, x, *weights)` as a model with constant weights, and gives its kernels."""
    model = hb.compile(Function(lambda *tensors: function(hb, *tensors), *weights), x)
    assert_close(model(x), function(TORCH, *(torch.tensor(a, dtype=torch.float64) for a in (x, *weights))))
    return [row.operations for row in model.profile(x, repeats=1).rows]


ENDINGS = [
    lambda f, y, a: y,
    lambda f, y, a: f.relu(y + a),
    lambda f, y, a: f.batch_norm(y, a.flatten(), a.flatten() ** 2 + 1).clamp(-1, 2),
    lambda f, y, a: f.relu(y * a + a).clamp(None, 1) + 1,
    lambda f, y, a: f.relu(y + a) + y,
    lambda f, y, a: f.leaky_relu(y + a, 0.2),
    lambda f, y, a: f.leaky_relu(y + a, 1.5),
    lambda f, y, a: y + y,
    lambda f, y, a: f.relu(f.batch_norm(y + a, a.flatten() / 2, a.flatten() ** 2 + 1)),
]


@given(
    st.integers(1, 9),
    channels,
    channels,
    pairs(3, 23),
    st.sampled_from([1, 3, 5, 7]),
    st.integers(1, 2),
    st.integers(0, 4),
    st.booleans(),
    st.sampled_from(ENDINGS),
    st.integers(1, 3),
    generators,
)
def test_convolutions_finish_their_results(
    batch, inputs, maps, size, kernel, stride, extra, depthwise, ending, threads, rng
):
    hb.set_num_threads(threads)
    maps, groups = (inputs, inputs) if depthwise else (maps, 1)

    def layer(f, x, weight, other, per_map):
        settings = stride, (kernel // 2 + extra * 2 % 5, kernel // 2 + extra), 1, groups
        return ending(f, f.conv2d(x, weight, None, *settings), per_map) + f.conv2d(
            x, other, per_map.flatten(), *settings
        )

    weights = [normal(rng, maps, inputs // groups, kernel, kernel) / kernel for _ in range(2)]
    planned(layer, normal(rng, batch, inputs, *size), *weights, normal(rng, maps, 1, 1))


@pytest.mark.cpu
@pytest.mark.parametrize("shape", [(1, 130, 7, 7), (1, 200, 8, 6), (1, 256, 6, 7)])
def test_few_tiles_with_large_weights_take_small_tiles(shape, rng):
    kernels = planned(lambda f, x, w: f.conv2d(x, w, padding=1), normal(rng, *shape), normal(rng, 150, shape[1], 3, 3))
    assert hb.get_instruction_set() == "baseline" or kernels in (["convolve[winograd 2x2]"], ["convolve[winograd 3x3]"])


@pytest.mark.parametrize("kernel", [1, 3])
def test_joined_channels_are_read_where_they_lie(kernel, rng):
    def block(f, a, b, weight):
        joined = f.cat([a, f.relu(b), a], 1)
        return f.conv2d(joined, weight, padding=kernel // 2).mean() + f.max_pool2d(joined, 2)

    arrays = normal(rng, 2, 17, 9, 11), normal(rng, 2, 300, 9, 11), normal(rng, 20, 334, kernel, kernel)
    check(block, *arrays)
    assert ("cat" in planned(block, *arrays)) == (hb.get_default_device() != "cpu")


ACROSS_SAMPLES = {
    "flip": lambda f, x, c: x.flip(0) + x,
    "roll": lambda f, x, c: f.cat([x[1:], x[:1]], 0) * 2,
    "mean": lambda f, x, c: x - x.mean(0, True),
    "softmax": lambda f, x, c: f.softmax(x, 0) + f.softmax(x, 1),
    "a constant for each sample": lambda f, x, c: f.relu(x) * c + c.flatten(),
    "a vector along the columns": lambda f, x, c: f.relu(x) + x.amax((1, 2, 3)),
    "transposed": lambda f, x, c: f.relu(x).transpose(0, 3) + x,
    "reshaped": lambda f, x, c: f.relu(f.relu(x).reshape(4, 2, 3, -1, 8) + 1).reshape(8, -1),
    "its own weights": lambda f, x, c: f.conv2d(f.relu(x), x[:, :, :3, :3]),
    "padded": lambda f, x, c: f.pad(f.relu(x), (0, 1, 2, 0, 0, 0, 1, -1)),
}


@pytest.mark.parametrize("name", ACROSS_SAMPLES)
def test_slices_of_a_batch_never_cut_what_joins_samples(name, rng):
    planned(ACROSS_SAMPLES[name], normal(rng, 8, 3, 50, 8), normal(rng, 8, 1, 1, 1))


def test_a_nan_stays_in_its_sample(rng):
    net = hb.nn.Sequential(hb.nn.Conv2d(8, 8, 3, groups=8), hb.nn.ReLU(), hb.nn.Conv2d(8, 8, 1), hb.nn.ReLU())
    x = normal(rng, 4, 8, 30, 30)
    x[2, 3, 10, 10] = np.nan
    assert np.isnan(hb.compile(net, x)(x).numpy()).sum((1, 2, 3)).tolist() == [0, 0, 72, 0]


@pytest.mark.parametrize("batch", [1, 40])
def test_dense_weights_take_the_order_of_the_maps(batch, rng):
    x, weight = normal(rng, batch, 5, 6, 7), normal(rng, 9, 210)
    assert "relayout" not in planned(lambda f, x, w: f.linear(f.relu(x).flatten(1), w), x, weight)
    planned(lambda f, x, w: f.linear(flat := x.flatten(1), w) + flat[:, :9] + f.linear(x.flatten(1), w), x, weight)


@pytest.mark.parametrize("threads", [2, 3, 7])
@pytest.mark.parametrize(("batch", "depth", "outputs"), [(1, 5000, 10), (9, 20_011, 70), (300, 2100, 3)])
def test_threads_share_the_depth_of_a_narrow_dense_layer(batch, depth, outputs, threads, rng):
    hb.set_num_threads(threads)
    arrays = normal(rng, batch, depth), normal(rng, outputs, depth), normal(rng, outputs)
    check(lambda f, *tensors: f.linear(*tensors), *arrays)
    planned(lambda f, *tensors: f.relu(f.linear(*tensors)), *arrays)


@given(
    st.sampled_from([1, 4, 5, 17, 70, 300]),
    st.sampled_from([1, 9, 130, 1100, 2100]),
    st.sampled_from([1, 10, 65, 1030]),
    st.sampled_from([(), (), (2,)]),
    threads,
    generators,
)
@pytest.mark.large
def test_products_of_every_proportion(rows, depth, columns, stack, count, rng):
    hb.set_num_threads(count)
    x, bias = normal(rng, *stack, rows, depth) + 0.2, normal(rng, columns)
    check(lambda f, *tensors: f.linear(*tensors), x, normal(rng, columns, depth) + 0.2, bias)
    check(lambda f, a, b: a @ b, x, normal(rng, *stack, depth, columns) + 0.2)


@pytest.mark.parametrize("shape", [(6, 1, 1), (1, 6, 1, 1), (), (2, 6, 1, 1), (4, 5), (6, 4, 5)])
@pytest.mark.parametrize("reused", [False, True])
def test_a_batch_norm_takes_in_the_bias_before_it(shape, reused, rng):
    def layers(f, x, weight, bias, mean):
        y = f.conv2d(x, weight) + bias
        z = f.batch_norm(y, mean, mean**2 + 1)
        return z * y if reused else z

    kernels = planned(layers, normal(rng, 2, 3, 4, 5), normal(rng, 6, 3, 1, 1), normal(rng, *shape), normal(rng, 6))
    if not reused and shape in [(6, 1, 1), (1, 6, 1, 1), ()]:
        assert " + ".join(kernels).split(" + ")[1:] == ["affine"]


@pytest.mark.parametrize(("batch", "threads"), [(3, 2), (5, 2), (7, 3), (11, 7)])
def test_samples_that_fill_no_slice_are_shared_by_all_threads(batch, threads, rng):
    def layers(f, x, first, second):
        return f.conv2d(f.relu(f.conv2d(x, first, padding=1)), second, stride=2)

    hb.set_num_threads(threads)
    planned(layers, normal(rng, batch, 3, 21, 23), normal(rng, 19, 3, 3, 3), normal(rng, 7, 19, 3, 3))


def before_a_guard_page(values):
    """A copy whose last byte is the last readable one."""
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - values.nbytes : size].view(np.float32).reshape(values.shape)
    copy[...] = values
    return copy


READERS = {
    "itself": lambda f, x: x,
    "formula": lambda f, x: f.relu(x) + x,
    "sum": lambda f, x: x.sum(1),
    "dense": lambda f, x: f.linear(x.flatten(1), f.ones(5, np.prod([int(size) for size in x.shape[1:]]))),
    "its own square": lambda f, x: x.flatten(1) @ x.flatten(1).transpose(0, 1),
    "softmax": lambda f, x: f.softmax(x.flatten(1), 1),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    "shape", [(1, 7), (5, 3, 9), (1, 1, 5, 7), (3, 2, 5, 7), (4, 3, 21, 23), (2, 4, 5, 5), (2, 19, 1, 1), (2, 19, 3, 7)]
)
def test_an_array_is_read_within_its_bounds_and_not_kept(name, shape, rng):
    values = normal(rng, *shape) + 1
    model = hb.compile(Function(lambda x: READERS[name](hb, x)), values)
    x = before_a_guard_page(values)
    result = model(x)
    x[...] = 0
    assert_close(result, READERS[name](TORCH, torch.tensor(values)))
