"""Each of Hubel's operations as standard ONNX operators. engine/src/ops has the order of their attributes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from hubel.onnx.builder import Builder, Extent

ELEMENT_TYPES = {"float32": TensorProto.FLOAT, "int64": TensorProto.INT64, "uint8": TensorProto.UINT8}


@dataclass
class Call:
    b: Builder
    # A missing input is "".
    inputs: list[str]
    # For the example that the model was traced with.
    shapes: list[tuple[int, ...]]
    example_ints: list[int]
    dtype: str
    ints: list[Extent]
    reals: list[float]

    @property
    def x(self) -> str:
        return self.inputs[0]

    def fixed(self) -> list[int]:
        """The integers as attributes, which cannot follow the input. Another input's would be refused."""
        for extent, example in zip(self.ints, self.example_ints, strict=True):
            self.b.require_equal(extent, example)
        return self.example_ints


Rule = Callable[[Call], str]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names or [function.__name__.strip("_")], function))
        return function

    return register


def _direct(kind: str, **attributes: Any) -> Rule:
    return lambda c: c.b.op(kind, *c.inputs, **attributes)


def _comparison(kind: str) -> Rule:
    return lambda c: c.b.as_float(c.b.op(kind, *c.inputs))


def _reduction(kind: str) -> Rule:
    return lambda c: c.b.op(kind, c.x, *([c.fixed()[1:]] if c.ints[1:] else []), keepdims=c.fixed()[0])


def _random(kind: str) -> Rule:
    return lambda c: c.b.op(kind, c.b.op("ConstantOfShape", c.b.sizes(c.ints)))


_SAME_NAME = "add sub mul div neg abs sqrt exp log erf relu sigmoid tanh softplus gelu identity"
RULES |= {name: _direct(name.title()) for name in _SAME_NAME.split()}
RULES |= {
    "maximum": _direct("Max"),
    "minimum": _direct("Min"),
    "matmul": _direct("MatMul"),
    "detach": _direct("Identity"),
    "gelu_tanh": _direct("Gelu", approximate="tanh"),
    "eq": _comparison("Equal"),
    "lt": _comparison("Less"),
    "le": _comparison("LessOrEqual"),
    "sum": _reduction("ReduceSum"),
    "mean": _reduction("ReduceMean"),
    "amax": _reduction("ReduceMax"),
    "rand": _random("RandomUniformLike"),
    "randn": _random("RandomNormalLike"),
    "where": lambda c: c.b.op("Where", c.b.op("Equal", c.x, 0.0), c.inputs[2], c.inputs[1]),
    "pow": lambda c: c.b.op("Pow", c.x, c.reals[0]),
    "cast": lambda c: c.b.op("Cast", c.x, to=ELEMENT_TYPES[c.dtype]),
    "clamp": lambda c: c.b.op("Clip", c.x, *c.reals),
    "silu": lambda c: c.b.op("Mul", c.x, c.b.op("Sigmoid", c.x)),
    "leaky_relu": lambda c: c.b.op("LeakyRelu", c.x, alpha=c.reals[0]),
    "scaled_tanh": lambda c: c.b.op("Mul", c.b.op("Tanh", c.b.op("Mul", c.x, 2 / 3)), 1.7159),
    "full": lambda c: c.b.op("Expand", c.reals[0], c.b.sizes(c.ints)),
    "size": lambda c: c.b.as_float(c.b.op("Squeeze", c.b.size(c.ints[0]), [0])),
    "dropout": lambda c: c.b.op("Dropout", c.x, c.reals[0], True),
    "argmax": lambda c: c.b.op("ArgMax", c.x, keepdims=c.fixed()[0], axis=c.fixed()[1]),
    "softmax": lambda c: c.b.op("Softmax", c.x, axis=c.fixed()[0]),
    "log_softmax": lambda c: c.b.op("LogSoftmax", c.x, axis=c.fixed()[0]),
    "reshape": lambda c: c.b.op("Reshape", c.x, c.b.sizes(c.ints)),
    "broadcast_to": lambda c: c.b.op("Expand", c.x, c.b.sizes(c.ints)),
    "permute": lambda c: c.b.op("Transpose", c.x, perm=c.fixed()) if c.ints else c.x,
    "cat": lambda c: c.b.op("Concat", *c.inputs, axis=c.fixed()[0]),
    "slice": lambda c: c.b.op("Slice", c.x, *(c.b.size(c.ints[i]) for i in (1, 2, 0, 3))),
    "select": lambda c: c.b.op("Gather", c.x, c.b.op("Squeeze", c.b.size(c.ints[1]), [0]), axis=c.example_ints[0]),
    "index_select": lambda c: c.b.op("Gather", *c.inputs, axis=c.fixed()[0]),
    "pixel_shuffle": lambda c: c.b.op("DepthToSpace", c.x, blocksize=c.fixed()[0], mode="CRD"),
}


@rule()
def _pixel_unshuffle(c: Call) -> str:
    # SpaceToDepth counts the channels fastest, and PyTorch slowest.
    (factor,), channels = c.fixed(), c.shapes[0][1]
    order = np.arange(channels * factor**2).reshape(-1, channels).T.ravel()
    return c.b.op("Gather", c.b.op("SpaceToDepth", c.x, blocksize=factor), order, axis=1)


@rule()
def _pad(c: Call) -> str:
    pairs = [*c.ints[1:], *[0] * (2 * len(c.shapes[0]) + 1 - len(c.ints))]
    mode = ("constant", "edge", "reflect")[c.example_ints[0]]
    value = [np.array(c.reals[0]).astype(c.dtype)] if mode == "constant" else []
    return c.b.op("Pad", c.x, c.b.sizes(pairs[-2::-2] + pairs[::-2]), *value, mode=mode)


def _windows_of(b: Builder, x: str, window: list[int], stride: list[int]) -> list[str]:
    """For each tap, its value in every window."""
    last = np.iinfo(np.int64).max
    return [
        b.op(
            "Slice", x, list(tap), [at + 1 - side or last for at, side in zip(tap, window, strict=True)], [2, 3], stride
        )
        for tap in np.ndindex(*window)
    ]


@rule()
def _windows(c: Call) -> str:
    taps = _windows_of(c.b, c.x, c.fixed()[:2], c.fixed()[2:])
    return c.b.op("Concat", *(c.b.op("Reshape", tap, [0, 0, 1, -1]) for tap in taps), axis=2)


@rule()
def _interpolate(c: Call) -> str:
    mode, coordinates, rounding = (
        ("nearest", "asymmetric", "floor"),
        ("nearest", "half_pixel", "round_prefer_ceil"),
        ("linear", "half_pixel", "floor"),
        ("linear", "align_corners", "floor"),
    )[c.example_ints[0]]
    settings = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    sides = c.b.sizes(c.ints[1:])
    if c.reals[0] and (coordinates != "align_corners" or all(scale.is_integer() for scale in c.reals)):
        return c.b.op("Resize", c.x, "", np.array([1, 1, *c.reals], np.float32), **settings)
    if c.reals[0]:
        # Runtimes disagree on corners where a scaled size is not whole.
        exact = c.b.op("Cast", c.b.op("Shape", c.x, start=2), to=TensorProto.DOUBLE)
        sides = c.b.op("Cast", c.b.op("Mul", exact, np.array(c.reals)), to=TensorProto.INT64)
    return c.b.op("Resize", c.x, "", "", c.b.op("Concat", c.b.op("Shape", c.x, end=2), sides, axis=0), **settings)


def _present(*inputs: str) -> list[str]:
    return [name for name in inputs if name]


@rule()
def _linear(c: Call) -> str:
    if len(c.shapes[0]) == 2:
        return c.b.op("Gemm", *_present(*c.inputs), transB=1)
    product = c.b.op("MatMul", c.x, c.b.op("Transpose", c.inputs[1]))
    return c.b.op("Add", product, c.inputs[2]) if c.inputs[2] else product


def _convolve(c: Call, kind: str, *inputs: str, **more: Any) -> str:
    ints = c.fixed()
    settings = {"strides": ints[:2], "pads": ints[2:6], "dilations": ints[6:8], "group": ints[8]}
    return c.b.op(kind, *_present(*inputs), kernel_shape=c.shapes[1][2:], **settings | more)


@rule()
def _conv2d(c: Call) -> str:
    return _convolve(c, "Conv", *c.inputs)


@rule()
def _conv_transpose2d(c: Call) -> str:
    return _convolve(c, "ConvTranspose", *c.inputs, pads=c.fixed()[2:4] * 2, output_padding=c.fixed()[4:6])


@rule()
def _c_layer(c: Call) -> str:
    x, weight, square_weight, bias, templates, _ = c.inputs
    if templates:
        raise ValueError("dynamic fields in evaluation")
    if square_weight:
        x = c.b.op("Concat", x, c.b.op("Mul", x, x), axis=1)
        weight = c.b.op("Concat", weight, square_weight, axis=1)
    return _convolve(c, "Conv", x, weight, bias)


@rule("perceptron", "unshared_perceptron")
def _perceptron(c: Call) -> str:
    b, (x, weight, bias), channels = c.b, c.inputs, c.shapes[0][1]
    *owners, units, height, width = c.shapes[1]
    stride, padding = c.fixed()[:2], c.fixed()[2:]
    if len(owners) < 2:
        filters = b.op("Reshape", b.op("Expand", weight, [channels, units, height, width]), [-1, 1, height, width])
        biases = bias and b.op("Reshape", b.op("Expand", bias, [channels, units]), [-1])
        settings = {"kernel_shape": [height, width], "strides": stride, "pads": padding * 2, "group": channels}
        sums = b.op("Conv", *_present(x, filters, biases), **settings)
    else:
        # As (N, C, rows, columns, units, taps).
        padded = b.op("Pad", x, [0, 0, *padding] * 2) if any(padding) else x
        taps = [b.op("Unsqueeze", tap, [4, 5]) for tap in _windows_of(b, padded, [height, width], stride)]
        terms = b.op("Mul", b.op("Concat", *taps, axis=5), b.op("Reshape", weight, [*owners, units, -1]))
        sums = b.op("ReduceSum", terms, [5], keepdims=0)
        sums = b.op("Transpose", b.op("Add", sums, bias) if bias else sums, perm=[0, 1, 4, 2, 3])
        sums = b.op("Reshape", sums, [0, channels * units, *owners[-2:]])
    return sums if units == 1 else b.op("DepthToSpace", sums, blocksize=math.isqrt(units), mode="CRD")


def _pool(c: Call, kind: str, **more: Any) -> str:
    ints = c.fixed()
    return c.b.op(kind, c.x, kernel_shape=ints[:2], strides=ints[2:4], pads=ints[4:6] * 2, ceil_mode=ints[8], **more)


RULES["max_pool2d"] = lambda c: _pool(c, "MaxPool", dilations=c.fixed()[6:8])
RULES["avg_pool2d"] = lambda c: _pool(c, "AveragePool", count_include_pad=c.fixed()[9])


@rule()
def _adaptive_avg_pool2d(c: Call) -> str:
    b = c.b
    if c.ints == [1, 1]:
        return b.op("GlobalAveragePool", c.x)

    def averages(axis: int) -> str:
        """A matrix in which output i of O takes input j of I if their stretches of [0, 1) overlap."""
        inputs, outputs = b.side(c.x, 2 + axis), b.size(c.ints[axis])
        i, j = (b.op("Range", np.int64(0), b.op("Squeeze", count, [0]), np.int64(1)) for count in (outputs, inputs))
        gap = b.op("Sub", b.op("Mul", j, outputs), b.op("Unsqueeze", b.op("Mul", i, inputs), [1]))
        overlap = b.as_float(b.op("And", b.op("Less", gap, inputs), b.op("Less", b.op("Neg", gap), outputs)))
        return b.op("Div", overlap, b.op("ReduceSum", overlap, [1]))

    return b.op("MatMul", averages(0), b.op("MatMul", c.x, b.op("Transpose", averages(1))))


@rule()
def _batch_norm(c: Call) -> str:
    b, (x, mean, variance, weight, bias), (_, channels, *sides) = c.b, c.inputs, c.shapes[0]
    if c.fixed()[0]:
        axes = [0, *range(2, 2 + len(sides))]
        centred = b.op("Sub", x, b.op("ReduceMean", x, axes))
        mean, variance = (b.op("ReduceMean", y, axes, keepdims=0) for y in (x, b.op("Mul", centred, centred)))
    ones = np.ones(channels, np.float32)
    return b.op("BatchNormalization", x, weight or ones, bias or 0 * ones, mean, variance, epsilon=c.reals[1])
