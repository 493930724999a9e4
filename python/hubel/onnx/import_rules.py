"""ONNX's operators as Hubel's operations.

A rule takes a node's attributes, and gives the function of its inputs. Both raise ValueError for what they cannot
honour, and an attribute that a rule does not name is refused too.
"""

import itertools
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

import hubel as hb
from hubel.onnx.folding import Sizes

Function = Callable[..., Any]
RULES: dict[str, Function] = {}


def rule(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def tensor(value: Any) -> hb.Tensor:
    if isinstance(value, Sizes):
        return hb.stack([hb.add(0, entry) for entry in value.flat()]).reshape(value.places.shape).long()
    require(value.dtype.name in ("float32", "int64", "int32", "uint8", "bool"), f"{value.dtype.name} values")
    return hb.as_tensor(value)


def floats(value: Any) -> hb.Tensor:
    x = tensor(value)
    require(x.dtype == np.float32, f"arithmetic on {x.dtype.name} values")
    return x


def numbers(value: Any, role: str) -> list[Any]:
    """An input that says how to compute, and so cannot be data."""
    require(not isinstance(value, hb.Tensor), f"its {role} computed at run time")
    return [] if value is None else value.flat() if isinstance(value, Sizes) else np.ravel(value).tolist()


def _plain(function: Function) -> Function:
    return lambda: lambda *inputs: function(*map(floats, inputs))


def _chained(function: Function) -> Function:
    return _plain(lambda *inputs: reduce(function, inputs))


def _hard_sigmoid(x: hb.Tensor, alpha: float = 1 / 6, beta: float = 0.5) -> hb.Tensor:
    return (x * alpha + beta).clamp(0, 1)


_SAME_NAME = "Add Sub Mul Div Neg Abs Sqrt Exp Log Erf Relu Sigmoid Tanh Softplus MatMul"
RULES |= {name: _plain(getattr(hb, name.lower())) for name in _SAME_NAME.split()}
RULES |= {
    "Max": _chained(hb.maximum),
    "Min": _chained(hb.minimum),
    "Sum": _chained(hb.add),
    "Equal": _plain(hb.eq),
    "Less": _plain(hb.lt),
    "LessOrEqual": _plain(hb.le),
    "Greater": _plain(hb.gt),
    "GreaterOrEqual": _plain(hb.ge),
    "Where": _plain(hb.where),
    "Not": _plain(lambda x: 1 - x),
    "And": _plain(hb.mul),
    "Or": _plain(hb.maximum),
    "Reciprocal": _plain(lambda x: 1 / x),
    "HardSwish": _plain(lambda x: x * _hard_sigmoid(x)),
    "Mish": _plain(lambda x: x * hb.tanh(hb.softplus(x))),
    "PRelu": _plain(lambda x, slope: hb.where(x < 0, x * slope, x)),
    "GlobalAveragePool": _plain(lambda x: x.mean(range(2, x.ndim), True)),
    "GlobalMaxPool": _plain(lambda x: x.amax(range(2, x.ndim), True)),
    "Identity": lambda: tensor,
    "HardSigmoid": lambda alpha=0.2, beta=0.5: lambda x: _hard_sigmoid(floats(x), alpha, beta),
    "LeakyRelu": lambda alpha=0.01: lambda x: hb.leaky_relu(floats(x), alpha),
    "Elu": lambda alpha=1.0: lambda x: hb.where(x < 0, alpha * (floats(x).clamp(None, 0).exp() - 1), x),
    "Swish": lambda alpha=1.0: lambda x: x * hb.sigmoid(floats(x) * alpha),
    "Gelu": lambda approximate="none": lambda x: hb.gelu(floats(x), approximate),
    "Softmax": lambda axis=-1: lambda x: hb.softmax(floats(x), axis),
    "LogSoftmax": lambda axis=-1: lambda x: hb.log_softmax(floats(x), axis),
    "Concat": lambda axis: lambda *inputs: hb.cat(list(map(tensor, inputs)), axis),
    "Transpose": lambda perm=None: lambda x: tensor(x).permute(perm or range(x.ndim)[::-1]),
    "Shape": lambda start=0, end=None: lambda x: Sizes(np.arange(x.ndim)[start:end], list(x.shape)),
    "Size": lambda: lambda x: Sizes(np.array(0), [x.numel()]),
}


@rule("Pow")
def _pow() -> Function:
    def run(x: Any, y: Any) -> hb.Tensor:
        exponents = set(numbers(y, "exponent"))
        require(len(exponents) == 1 and (y.size == 1 and y.ndim <= x.ndim), "more than one exponent")
        return floats(x) ** float(exponents.pop())

    return run


@rule("Clip")
def _clip() -> Function:
    def run(x: Any, low: Any = None, high: Any = None) -> hb.Tensor:
        if not isinstance(low, hb.Tensor) and not isinstance(high, hb.Tensor):
            return floats(x).clamp(*(None if bound is None else bound.item() for bound in (low, high)))
        raised = floats(x) if low is None else hb.maximum(floats(x), low)
        return raised if high is None else hb.minimum(raised, high)

    return run


@rule("Cast")
def _cast(to: int, saturate: int = 1, round_mode: str = "up") -> Function:
    types = {TensorProto.FLOAT: np.float32, TensorProto.INT64: np.int64, TensorProto.UINT8: np.uint8}
    require(to in types or to == TensorProto.BOOL, f"a cast to {TensorProto.DataType.Name(to)}")
    return lambda x: hb.ne(x, 0) if to == TensorProto.BOOL else tensor(x).to(types[to])  # type: ignore[index]


@rule("Dropout")
def _dropout(ratio: float = 0.5, seed: int = 0) -> Function:
    def run(x: Any, share: Any = None, training: Any = None) -> hb.Tensor:
        require(not any(numbers(training, "mode")), "training_mode")
        return floats(x)

    return run


def _reduction(function: Function) -> Function:
    def make(axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Function:
        def run(x: Any, given: Any = None) -> Any:
            chosen = axes or numbers(given, "axes")
            return function(floats(x), chosen or None, bool(keepdims)) if chosen or not noop_with_empty_axes else x

        return run

    return make


RULES |= {"ReduceMean": _reduction(hb.mean), "ReduceSum": _reduction(hb.sum)}
RULES |= {"ReduceMax": _reduction(hb.amax), "ReduceMin": _reduction(hb.amin)}


@rule("ArgMax")
def _argmax(axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Function:
    require(not select_last_index, "select_last_index")
    return lambda x: hb.argmax(floats(x), axis, bool(keepdims))


@rule("Reshape")
def _reshape(allowzero: int = 0) -> Function:
    def run(x: Any, shape: Any) -> hb.Tensor:
        x, sizes = tensor(x), enumerate(numbers(shape, "shape"))
        copies = [
            x.shape[axis] if not allowzero and isinstance(size, int) and size == 0 else size for axis, size in sizes
        ]
        return tensor(x).reshape(copies)

    return run


@rule("Flatten")
def _flatten(axis: int = 1) -> Function:
    return lambda x: x.reshape(math.prod(x.shape[:axis]), -1)


@rule("Squeeze")
def _squeeze(axes: Any = None) -> Function:
    def run(x: Any, given: Any = None) -> Any:
        chosen = [axis % x.ndim for axis in axes or numbers(given, "axes")]
        return x.reshape([size for axis, size in enumerate(x.shape) if (axis not in chosen if chosen else size != 1)])

    return run


@rule("Unsqueeze")
def _unsqueeze(axes: Any = None) -> Function:
    def run(x: Any, given: Any = None) -> Any:
        chosen = axes or numbers(given, "axes")
        return reduce(hb.unsqueeze, sorted(axis % (x.ndim + len(chosen)) for axis in chosen), x)

    return run


@rule("Expand")
def _expand() -> Function:
    def run(x: Any, shape: Any) -> hb.Tensor:
        x = tensor(x)
        pairs = itertools.zip_longest(x.shape[::-1], numbers(shape, "shape")[::-1], fillvalue=1)
        sizes = [own if isinstance(size, int) and size == 1 else size if own == 1 else own for own, size in pairs]
        return hb.broadcast_to(x, sizes[::-1])

    return run


@rule("Slice")
def _slice() -> Function:
    def run(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
        firsts = numbers(starts, "bounds")
        along, strides = numbers(axes, "axes") or range(len(firsts)), numbers(steps, "steps") or [1] * len(firsts)
        key = [slice(None)] * tensor(x).ndim
        for axis, start, end, step in zip(along, firsts, numbers(ends, "bounds"), strides, strict=True):
            key[axis] = slice(start, end, step)
        return tensor(x)[tuple(key)]

    return run


@rule("Split")
def _split(axis: int = 0, split: Any = None, num_outputs: int = 0) -> Function:
    def run(x: Any, given: Any = None) -> list[hb.Tensor]:
        lengths = split or numbers(given, "lengths") or [-(-x.shape[axis] // num_outputs)] * num_outputs
        bounds = itertools.pairwise([0, *itertools.accumulate(lengths)])
        return [x[(slice(None),) * (axis % x.ndim) + (slice(*pair),)] for pair in bounds]

    return run


@rule("Gather")
def _gather(axis: int = 0) -> Function:
    def run(x: Any, indices: Any) -> hb.Tensor:
        chosen = tensor(indices)
        picked = tensor(x).index_select(axis, chosen.flatten())
        return picked.reshape((*x.shape[: axis % x.ndim], *chosen.shape, *x.shape[axis % x.ndim + 1 :]))

    return run


@rule("Pad")
def _pad(mode: str = "constant") -> Function:
    require(mode in ("constant", "edge", "reflect"), f"the mode '{mode}'")

    def run(x: Any, pads: Any, value: Any = None, axes: Any = None) -> hb.Tensor:
        amounts, pairs = numbers(pads, "amounts"), [[0, 0]] * x.ndim
        for index, axis in enumerate(numbers(axes, "axes") or range(x.ndim)):
            pairs[axis] = amounts[index :: len(amounts) // 2]
        fill = [*numbers(value, "value"), 0][0]
        return hb.pad(tensor(x), [*itertools.chain(*pairs[::-1])], mode.replace("edge", "replicate"), fill)

    return run


@rule("DepthToSpace")
def _depth_to_space(blocksize: int, mode: str = "DCR") -> Function:
    def run(x: Any) -> hb.Tensor:
        if mode == "DCR":
            x = x.index_select(1, np.arange(x.shape[1]).reshape(blocksize**2, -1).T.ravel())
        return hb.pixel_shuffle(floats(x), blocksize)

    return run


@rule("SpaceToDepth")
def _space_to_depth(blocksize: int) -> Function:
    def run(x: Any) -> hb.Tensor:
        y = hb.pixel_unshuffle(floats(x), blocksize)
        return y.index_select(1, np.arange(y.shape[1]).reshape(-1, blocksize**2).T.ravel())

    return run


@rule("Gemm")
def _gemm(alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0) -> Function:
    def run(a: Any, b: Any, c: Any = None) -> hb.Tensor:
        left, right = (floats(x).transpose(0, 1) if flips else floats(x) for x, flips in ((a, transA), (b, transB)))
        return alpha * (left @ right) + (0 if c is None else beta * floats(c))

    return run


@rule("BatchNormalization")
def _batch_norm(epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0) -> Function:
    require(not training_mode, "training_mode")

    def run(*inputs: Any) -> hb.Tensor:
        x, weight, bias, mean, variance = map(floats, inputs)
        return hb.batch_norm(x, mean, variance, weight, bias, eps=epsilon)

    return run


def _standardised(x: hb.Tensor, axes: range, epsilon: float) -> hb.Tensor:
    centred = x - x.mean(axes, True)
    return centred / ((centred * centred).mean(axes, True) + epsilon).sqrt()


@rule("InstanceNormalization")
def _instance_norm(epsilon: float = 1e-5) -> Function:
    def run(x: Any, weight: Any, bias: Any) -> hb.Tensor:
        shape = [-1] + [1] * (x.ndim - 2)
        scale, shift = floats(weight).reshape(shape), floats(bias).reshape(shape)
        return _standardised(floats(x), range(2, x.ndim), epsilon) * scale + shift

    return run


@rule("LayerNormalization")
def _layer_norm(axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Function:
    def run(x: Any, weight: Any, bias: Any = None) -> hb.Tensor:
        scaled = _standardised(floats(x), range(axis % x.ndim, x.ndim), epsilon) * floats(weight)
        return scaled if bias is None else scaled + floats(bias)

    return run
