"""A model's graph as an ONNX graph."""

import os

import onnx
from onnx import helper

from hubel import _core
from hubel.model import Model
from hubel.onnx import metadata
from hubel.onnx.builder import Builder
from hubel.onnx.export_rules import ELEMENT_TYPES, RULES, Call

OPSET = 20


def to_proto(model: Model) -> onnx.ModelProto:
    """The model in standard operators, with open batch and image sizes."""
    if not isinstance(model, Model):
        raise TypeError(f"expected a Model, got {type(model).__name__}; make one with hubel.compile")
    listing = model._core.listing()
    values = listing.values
    b = Builder(listing)
    b.names = {value: port.name for value, port in zip(listing.inputs, model.inputs, strict=True)}
    for number, value in enumerate(values):
        if value.contents is not None:
            b.names[number] = b.constant(value.contents.numpy(), value.name)

    refused = []
    for step in listing.steps:
        ints = [
            given if symbol < 0 else b.extent(symbol) for given, symbol in zip(step.ints, step.symbols, strict=True)
        ]
        if step.operation == "guard":
            b.require_equal(*ints)
            continue
        names = [b.names[value] if value >= 0 else "" for value in step.inputs]
        shapes = [tuple(values[value].shape) if value >= 0 else () for value in step.inputs]
        try:
            if step.operation not in RULES:
                raise ValueError("no rule")
            call = Call(b, names, shapes, step.ints, values[step.outputs[0]].dtype, ints, step.reals)
            result = RULES[step.operation](call)
        except ValueError as error:
            refused.append(f"{step.operation} ({error})")
            result = "refused"
        b.names |= dict.fromkeys(step.outputs, result)
        if b.open_values.intersection(step.inputs) or not all(isinstance(extent, int) for extent in ints):
            b.open_values.update(step.outputs)
    if refused:
        raise ValueError(f"cannot export to ONNX: {', '.join(dict.fromkeys(refused))}")

    for number, port in zip(listing.outputs, model.outputs, strict=True):
        b.nodes.append(helper.make_node("Identity", [_guarded(b, b.names[number])], [port.name]))
    used = {name for node in b.nodes for name in node.input}
    graph = helper.make_graph(
        b.nodes,
        "hubel",
        [_describe(port, True) for port in model.inputs],
        [_describe(port, False) for port in model.outputs],
        [tensor for tensor in b.initializers if tensor.name in used],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    proto = helper.make_model_gen_version(
        graph, opset_imports=opsets, producer_name="hubel", producer_version=_core.version()
    )
    metadata.write(proto, model.preprocess, model.classes)
    return proto


def _guarded(b: Builder, x: str) -> str:
    """ONNX has no assertion, so a violated condition on sizes becomes an index out of range."""
    if not b.violations:
        return x
    one = b.op("Gather", [1], b.op("ReduceMax", b.op("Concat", *b.violations, axis=0)))
    b.nodes[-1].name = f"the_input_needs_sizes_like_the_traced_example_{len(b.nodes)}"
    return b.op("Reshape", x, b.op("Mul", b.op("Shape", x), one))


def _describe(port: _core.Port, is_input: bool) -> onnx.ValueInfoProto:
    rank = len(port.shape)
    shape: list[int | str | None] = [None] * rank
    if is_input:
        names = ["batch", "", "height", "width"] if rank == 4 else ["batch", *(f"axis{i}" for i in range(1, rank))]
        shape = [port.shape[1] if axis == 1 else f"{port.name}_{names[axis]}" for axis in range(rank)]
    described = helper.make_tensor_value_info(port.name, ELEMENT_TYPES[port.dtype], shape)
    described.doc_string = f"example: {list(port.shape)}"
    return described


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model as ONNX, with its preprocessing and class names as metadata. It replaces the file in one step."""
    _core.write_file(path, to_proto(model).SerializeToString())
