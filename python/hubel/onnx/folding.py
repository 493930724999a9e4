"""Works out, while importing, the parts of an ONNX graph that compute only constants and sizes."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

_MOST_ELEMENTS = 1 << 28
_MOVERS = {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_OTHERS = """Abs Add And Cast CastLike Ceil Clip Constant ConstantOfShape Div Equal Floor Greater GreaterOrEqual Less
    LessOrEqual Max Min Mod Mul Neg Not Or Pad Range Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Shape Sign Size
    Sqrt Sub Tile Where Xor"""
FOLDABLE = _MOVERS | set(_OTHERS.split())


@dataclass
class Sizes:
    """An integer array of which some entries follow the input. `places` has each entry's index in `entries`."""

    places: NDArray[Any]
    entries: list[Any]

    @classmethod
    def of(cls, value: Sizes | NDArray[Any]) -> Sizes:
        if isinstance(value, Sizes):
            return value
        return cls(np.arange(value.size).reshape(value.shape), value.ravel().tolist())

    def flat(self) -> list[Any]:
        return [self.entries[place] for place in self.places.ravel()]

    def fixed(self) -> NDArray[Any]:
        """Plain numbers. The model then refuses inputs for which they would differ."""
        return np.array([int(entry) for entry in self.flat()], np.int64).reshape(self.places.shape)


def _divide(a: Any, b: Any) -> Any:
    return a // b if (a >= 0) == (b > 0) else -(-a // b)


_ARITHMETIC: dict[str, Any] = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": _divide}
_ARITHMETIC |= {"Mod": operator.mod, "Max": max, "Min": min, "Neg": operator.neg}
# Each of these adds the condition that its answer stays the same.
_COMPARISONS = {"Equal": operator.eq, "Less": operator.lt, "Greater": operator.gt}


def evaluate(node: onnx.NodeProto, inputs: Sequence[Any], opset: int) -> NDArray[Any]:
    """Runs one node on arrays, by ONNX's own reference."""
    if node.op_type in ("ConstantOfShape", "Expand", "Tile") and math.prod(inputs[-1].tolist()) > _MOST_ELEMENTS:
        raise ValueError(f"a constant of more than {_MOST_ELEMENTS} elements")
    if node.op_type == "Range" and abs(inputs[1].item() - inputs[0].item()) > _MOST_ELEMENTS * abs(inputs[2].item()):
        raise ValueError(f"a constant of more than {_MOST_ELEMENTS} elements")
    names = ["" if value is None else f"input{index}" for index, value in enumerate(inputs)]
    alone = onnx.helper.make_node(node.op_type, names, ["output"])
    alone.attribute.extend(node.attribute)
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    ports = [[onnx.helper.make_empty_tensor_value_info(name) for name in group] for group in (given, ["output"])]
    graph = onnx.helper.make_graph([alone], "alone", ports[0], ports[1])
    results: Any = ReferenceEvaluator(graph, {"": opset}).run(None, given)
    return np.asarray(results[0])


def fold(node: onnx.NodeProto, inputs: list[Any], opset: int) -> Sizes | NDArray[Any]:
    """Runs a node on arrays and sizes. Sizes stay open through moves and integer arithmetic."""
    kind = node.op_type
    fixed = (value.fixed() if isinstance(value, Sizes) else value for value in inputs)
    if not any(isinstance(value, Sizes) for value in inputs):
        return evaluate(node, inputs, opset)
    if kind in ("Shape", "Size"):
        return evaluate(node, [inputs[0].places], opset)
    if kind == "Cast" and any(a.name == "to" and a.i == onnx.TensorProto.INT64 for a in node.attribute):
        return Sizes.of(inputs[0])
    if kind in _MOVERS and (kind == "Concat" or isinstance(inputs[0], Sizes)):
        moved = [Sizes.of(value) for value in inputs[: None if kind == "Concat" else 1]]
        starts = np.cumsum([0, *(len(part.entries) for part in moved)])
        places = [part.places + start for part, start in zip(moved, starts, strict=False)]
        rest = [Sizes.of(value).fixed() if value is not None else None for value in inputs[len(moved) :]]
        return Sizes(evaluate(node, places + rest, opset), [entry for part in moved for entry in part.entries])
    if (function := _ARITHMETIC.get(kind) or _COMPARISONS.get(kind)) and not any(a.i for a in node.attribute):
        parts = [Sizes.of(value) for value in inputs]
        places = list(np.broadcast_arrays(*(part.places for part in parts)))
        columns = [Sizes(where, part.entries).flat() for where, part in zip(places, parts, strict=True)]
        entries = list(map(function, *columns, strict=True))
        if kind in _COMPARISONS:
            return np.array(entries, bool).reshape(places[0].shape)
        return Sizes(np.arange(len(entries)).reshape(places[0].shape), entries)
    if kind == "Where":
        a, b = Sizes.of(inputs[1]), Sizes.of(inputs[2])
        return Sizes(np.where(inputs[0], a.places, b.places + len(a.entries)), a.entries + b.entries)
    return evaluate(node, list(fixed), opset)
