"""An ONNX graph as a module that runs it, and from that a model."""

import itertools
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

import hubel as hb
from hubel import nn
from hubel.onnx import import_layers, import_windows, metadata  # noqa: F401
from hubel.onnx.export_rules import ELEMENT_TYPES
from hubel.onnx.folding import FOLDABLE, Sizes, evaluate, fold
from hubel.onnx.import_rules import RULES, Function, require, tensor

_OLDEST_OPSET = 11
_DEFAULT_SIDE = 224


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def _refusal(problems: list[tuple[onnx.NodeProto, object]]) -> ValueError:
    lines = [f"  {node.op_type} '{node.name or node.output[0]}': {reason}" for node, reason in problems]
    return ValueError("\n".join([f"cannot import {len(lines)} of the ONNX graph's nodes:", *lines]))


class Imported(nn.Module):
    """Runs the graph's nodes in order. What the graph keeps is a closure's, so that no layer's name can clash."""

    def __init__(self, run: Function) -> None:
        super().__init__()
        self.forward = run  # type: ignore[method-assign]


class _Interpreter:
    def __init__(self, graph: onnx.GraphProto, opset: int) -> None:
        self.module = Imported(lambda *inputs: self._run(inputs))
        self._opset = opset
        self._known: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.inputs = [port for port in graph.input if port.name not in self._known]
        self._outputs = [port.name for port in graph.output]
        self._read = {name for node in graph.node for name in node.input} | set(self._outputs)
        self._parameters: dict[tuple[str, tuple[int, ...]], nn.Parameter] = {}
        self._steps: list[tuple[onnx.NodeProto, Function | ValueError]] = []
        # A batch that the file fixes is opened wherever a reshape repeats it.
        first_axes = [port.type.tensor_type.shape.dim[:1] for port in self.inputs[:1]]
        self._fixed_batch = first_axes[0][0].dim_value if first_axes and first_axes[0] else 0
        # What follows from constants and sizes alone.
        self._foldable = {"", *self._known}
        for node in graph.node:
            if node.op_type in ("Shape", "Size") or (
                node.op_type in FOLDABLE and self._foldable.issuperset(node.input)
            ):
                self._foldable.update(node.output)
            self._add(node)

    def _add(self, node: onnx.NodeProto) -> None:
        standard = node.domain in ("", "ai.onnx")
        try:
            if standard and node.op_type in FOLDABLE and all(name in self._known for name in node.input if name):
                self._known[node.output[0]] = evaluate(
                    node, [self._known.get(name) for name in node.input], self._opset
                )
                return
            require(standard and node.op_type in RULES, "not supported")
            require(
                node.op_type == "Split" or not self._read.intersection(filter(None, node.output[1:])), "a second output"
            )
            self._steps.append((node, self._function_for(node)))
        except ValueError as error:
            # It may still turn out to compute on sizes alone.
            self._steps.append((node, error))

    def _function_for(self, node: onnx.NodeProto) -> Function:
        attributes = _attributes(node)
        if node.op_type == "Split":
            attributes["num_outputs"] = len(node.output)
        try:
            function: Function = RULES[node.op_type](**attributes)
        except TypeError as error:
            raise ValueError(f"its attributes ({str(error).rpartition('() ')[2]})") from error
        if self._opset < 13 and node.op_type.endswith("Softmax"):
            along = RULES[node.op_type](axis=1)
            return lambda x: along(RULES["Flatten"](attributes.get("axis", 1))(x)).reshape(x.shape)
        arrays = [self._known.get(name) for name in node.input[1:] if name]
        if import_layers.can_be_layer(node, arrays) and (
            made := import_layers.MAKERS[node.op_type](arrays, **attributes)
        ):
            return self._add_layer(node, *made)
        for name in node.input:
            self._make_trainable(name)
        return function

    def _add_layer(
        self, node: onnx.NodeProto, layer: nn.Module, tensors: dict[str, Any], before: Function | None
    ) -> Function:
        for (key, array), source in zip(tensors.items(), node.input[1:], strict=False):
            if key.startswith("running"):
                layer.register_buffer(key, array)
            else:
                # Exporters also merge weights that merely happen to be equal, through Identity nodes. Those stay apart.
                layer.register_parameter(key, self._parameters.setdefault((source, array.strides), nn.Parameter(array)))
        numbered = (f"{node.op_type.lower()}{number}" for number in itertools.count(len(self._steps)))
        next(
            p
            for p in itertools.chain(import_layers.paths_for(node), numbered)
            if import_layers.place(self.module, p, layer)
        )
        return lambda x, *_: layer(before(tensor(x)) if before else tensor(x))

    def _make_trainable(self, name: str) -> None:
        """Other constants train only if they are named as parameters are."""
        array = self._known.get(name)
        key = re.sub(r"\W", "_", name)
        is_weight = isinstance(array, np.ndarray) and array.dtype == np.float32 and array.size > 0
        if is_weight and name.endswith(("weight", "bias", "gamma", "beta")) and key not in self.module._parts:
            self.module.register_parameter(key, nn.Parameter(self._known[name]))
            self._parameters[name, ()] = self.module._parts[key]  # type: ignore[assignment]

    def _run(self, inputs: Sequence[hb.Tensor]) -> tuple[hb.Tensor, ...]:
        values = self._known | {port.name: x for port, x in zip(self.inputs, inputs, strict=True)}
        problems: list[tuple[onnx.NodeProto, object]] = []
        for node, function in self._steps:
            if any(name and name not in values for name in node.input):
                if isinstance(function, ValueError) and node.output[0] not in self._foldable:
                    problems.append((node, function))
                continue
            try:
                results = self._run_node(node, function, [values.get(name) for name in node.input])
            except (ValueError, TypeError, IndexError) as error:
                problems.append((node, error))
                continue
            values |= dict(zip(node.output, results if isinstance(results, list) else [results], strict=False))
        if problems:
            raise _refusal(problems)
        require(all(name in values for name in self._outputs), "the ONNX graph reads a value that nothing makes")
        return tuple(tensor(values[name]) for name in self._outputs)

    def _run_node(self, node: onnx.NodeProto, function: Function | ValueError, inputs: list[Any]) -> Any:
        if node.op_type in FOLDABLE and not node.domain and not any(isinstance(x, hb.Tensor) for x in inputs):
            fills_open_shape = (
                node.op_type == "Expand" and isinstance(inputs[1], Sizes) and inputs[0].dtype == np.float32
            )
            if not fills_open_shape:
                return fold(node, inputs, self._opset)
        if isinstance(function, ValueError):
            raise function
        inputs = [self._parameters.get((name, ()), x) for name, x in zip(node.input, inputs, strict=True)]
        if node.op_type == "Reshape" and isinstance(inputs[1], np.ndarray) and inputs[0].ndim:
            sizes, batch = Sizes.of(inputs[1]), inputs[0].shape[0]
            if sizes.entries[:1] == [self._fixed_batch] and repr(batch) == repr(self._fixed_batch):
                inputs[1] = Sizes(sizes.places, [batch, *sizes.entries[1:]])
        return function(*inputs)


def _example(port: onnx.ValueInfoProto, given: Sequence[int] | None) -> Any:
    described = port.type.tensor_type
    dtype = next((name for name, code in ELEMENT_TYPES.items() if code == described.elem_type), None)
    require(dtype, f"the input '{port.name}' is not a tensor of float32, int64 or uint8")
    require(given or described.HasField("shape"), f"the input '{port.name}' has no shape; give one as input_shape")
    if given is None and (noted := re.fullmatch(r"example: \[(\d{1,6}(?:, \d{1,6})*)\]", port.doc_string)):
        given = [1, *map(int, noted[1].split(",")[1:])]
    if given is None:
        dims = described.shape.dim
        open_axes = [axis for axis, dim in enumerate(dims) if axis and not dim.HasField("dim_value")]
        require(
            not open_axes or (len(dims) == 4 and 1 not in open_axes),
            f"the input '{port.name}' has open sizes; give them as input_shape",
        )
        given = [
            dim.dim_value if dim.HasField("dim_value") else _DEFAULT_SIDE if axis else 1
            for axis, dim in enumerate(dims)
        ]
    require(all(size > 0 for size in given), f"the input '{port.name}' is empty")
    require(np.prod(given, dtype=float) <= 1 << 31, f"the input '{port.name}' has more than 2^31 elements")
    return np.zeros(given, dtype)


def _opset(proto: onnx.ModelProto) -> int:
    return max(
        (entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), default=_OLDEST_OPSET
    )


def from_proto(
    proto: onnx.ModelProto,
    input_shape: Sequence[int] | Sequence[Sequence[int]] | None = None,
    preprocess: hb.Preprocess | None = None,
    classes: Sequence[str] | None = None,
) -> hb.Model:
    """As `load`, from a model in memory."""
    require(proto.graph.output, "this is not an ONNX model")
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto)
    if _opset(proto) < _OLDEST_OPSET:
        try:
            proto = onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise ValueError(
                f"cannot bring the ONNX graph from opset {_opset(proto)} to {_OLDEST_OPSET}: {error}"
            ) from None
    random_state = hb.get_rng_state()
    interpreter = _Interpreter(proto.graph, _opset(proto))
    hb.set_rng_state(random_state)

    ports = interpreter.inputs
    shapes: Any = [None] * len(ports) if input_shape is None else [input_shape] if len(ports) == 1 else input_shape
    require(
        ports and len(shapes) == len(ports),
        f"the ONNX graph has {len(ports)} inputs; expected one or more, and a shape for each",
    )
    stored_steps, stored_classes = metadata.read(proto)
    example = tuple(map(_example, ports, shapes, strict=True))
    model = hb.compile(
        interpreter.module, example, preprocess or stored_steps, stored_classes if classes is None else classes
    )
    for made, port in zip(model.outputs, proto.graph.output, strict=True):
        declared = port.type.tensor_type.elem_type
        require(
            declared in (0, ELEMENT_TYPES[made.dtype]), f"the output '{port.name}' is not of float32, int64 or uint8"
        )
    return hb.Model(model._core.renamed([port.name for port in ports], [port.name for port in proto.graph.output]))


def load(
    path: str | os.PathLike[str],
    input_shape: Sequence[int] | Sequence[Sequence[int]] | None = None,
    preprocess: hb.Preprocess | None = None,
    classes: Sequence[str] | None = None,
) -> hb.Model:
    """Open an ONNX file, and the external data beside it. One error lists every node that cannot be imported.

    `input_shape` is an example's (N, C, H, W), or one for each input. By default it is the file's, with 224 for an
    open height or width.
    """
    try:
        return from_proto(onnx.load(os.fspath(path), "protobuf"), input_shape, preprocess, classes)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"{path}: this is not a whole ONNX model: {error}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
