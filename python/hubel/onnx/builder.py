"""Collects ONNX nodes, and turns a trace's open sizes into shape arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from hubel._core import Listing

# A number, or the name of an int64 tensor of shape (1,).
Extent = int | str


class Builder:
    def __init__(self, listing: Listing) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.names: dict[int, str] = {}
        # The values whose shapes may follow the inputs'.
        self.open_values = set(listing.inputs)
        # For each condition on sizes: 0 if it holds, and 1 if not.
        self.violations: list[str] = []
        self._symbols, self._values = listing.symbols, listing.values
        self._inputs = listing.inputs
        self._extents: dict[int, Extent] = {}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs are names. Python's floats and lists of integers become constants."""
        given = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, given, [output], output, **attributes))
        return output

    def constant(self, value: Any, name: str = "") -> str:
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.initializers.append(numpy_helper.from_array(array, name or f"constant_{len(self.initializers)}"))
        return self.initializers[-1].name

    def as_float(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def sizes(self, extents: Sequence[Extent]) -> str:
        if all(isinstance(extent, int) for extent in extents):
            return self.constant(np.array(extents, np.int64))
        return self.op("Concat", *map(self.size, extents), axis=0)

    def size(self, extent: Extent) -> str:
        return extent if isinstance(extent, str) else self.sizes([extent])

    def side(self, x: str, axis: int) -> str:
        return self.op("Shape", x, start=axis, end=axis + 1)

    def require_equal(self, a: Extent, b: Extent) -> None:
        if a != b:
            differ = self.op("Not", self.op("Equal", self.size(a), self.size(b)))
            self.violations.append(self.op("Cast", differ, to=TensorProto.INT64))

    def extent(self, number: int) -> Extent:
        """The size that a symbol stands for."""
        if number not in self._extents:
            self._extents[number] = self._work_out(*self._symbols[number])
        return self._extents[number]

    def _work_out(self, kind: int, operation: int, first: int, second: int) -> Extent:
        if kind == 0:
            return first
        if kind == 1:
            fixed = first not in self.open_values or (first in self._inputs and second == 1)
            return self._values[first].shape[second] if fixed else self.side(self.names[first], second)
        a, b = self.extent(first), self.extent(second)
        if isinstance(a, int) and isinstance(b, int):
            return (a + b, a - b, a * b, b and a // b, b and a % b, int(a < b), int(a == b))[operation]
        a, b = self.size(a), self.size(b)
        if operation == 3:
            # ONNX's Div rounds towards zero, and its Mod follows the divisor's sign as Python's does.
            return self.op("Div", self.op("Sub", a, self.op("Mod", a, b)), b)
        result = self.op(("Add", "Sub", "Mul", "", "Mod", "Less", "Equal")[operation], a, b)
        return result if operation < 5 else self.op("Cast", result, to=TensorProto.INT64)
