"""Nodes with constant weights as layers, under the paths that they had before they were exported."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from hubel import nn
from hubel.onnx.import_windows import Window

Arrays = list[NDArray[Any]]
# A layer, its tensors by name, and what comes before it.
Made = tuple[nn.Module, dict[str, NDArray[Any]], Callable[[Any], Any] | None]


def _weights(arrays: Arrays) -> dict[str, NDArray[Any]]:
    return dict(zip(("weight", "bias", "running_mean", "running_var"), arrays, strict=False))


def _conv(arrays: Arrays, group: int = 1, **settings: Any) -> Made:
    w, (maps, inputs, *kernel) = Window(**settings), arrays[0].shape
    layer = nn.Conv2d(inputs * group, maps, kernel, w.stride, w.own_padding() or 0, w.dilation, group, len(arrays) > 1)
    return layer, _weights(arrays), lambda x: w.padded(x, kernel)


def _conv_transpose(arrays: Arrays, group: int = 1, output_padding: Any = 0, **settings: Any) -> Made | None:
    w, (inputs, maps, *kernel) = Window(**settings), arrays[0].shape
    if not (padding := w.own_padding()):
        return None
    layer = nn.ConvTranspose2d(
        inputs, maps * group, kernel, w.stride, padding, output_padding, group, len(arrays) > 1, w.dilation
    )
    return layer, _weights(arrays), None


def _linear(arrays: Arrays, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0) -> Made | None:
    weight = arrays[0] if transB else arrays[0].T
    if (alpha, beta, transA, weight.ndim) != (1, 1, 0, 2) or any(b.shape != weight.shape[:1] for b in arrays[1:]):
        return None
    return nn.Linear(weight.shape[1], weight.shape[0], len(arrays) > 1), _weights([weight, *arrays[1:]]), None


class _BatchNorm(nn.Module):
    """For any number of axes."""

    def __init__(self, eps: float, momentum: float) -> None:
        super().__init__()
        self.eps, self.momentum = eps, momentum

    def _type_name(self) -> str:
        return "BatchNorm"

    def forward(self, x: Any) -> Any:
        running = self.running_mean, self.running_var
        return nn.functional.batch_norm(x, *running, self.weight, self.bias, self.training, self.momentum, self.eps)


def _batch_norm(arrays: Arrays, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0) -> Made:
    return _BatchNorm(epsilon, 1 - momentum), _weights(arrays), None


MAKERS: dict[str, Callable[..., Made | None]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _linear,
    "MatMul": _linear,
    "BatchNormalization": _batch_norm,
}


def can_be_layer(node: onnx.NodeProto, arrays: list[Any]) -> bool:
    constant = bool(arrays) and all(isinstance(a, np.ndarray) and a.dtype == np.float32 for a in arrays)
    return node.op_type in MAKERS and constant and ("Conv" not in node.op_type or arrays[0].ndim == 4)


def paths_for(node: onnx.NodeProto) -> Iterator[str]:
    """Paths to try: from the weight's name, from the scopes in the node's name, and then by number."""
    if found := re.fullmatch(r"(\w+(?:\.\w+)*)\.weight", node.input[1]):
        yield found[1]
    if found := re.fullmatch(r"/(\w[\w./]*)/\w+", node.name):
        # A numbered child repeats its parent's name, as in /layer1/layer1.0/conv1/Conv.
        parts: list[str] = []
        for scope in (scope.split(".") for scope in found[1].split("/")):
            shared = next(n for n in range(len(scope) - 1, -1, -1) if n == 0 or parts[-n:] == scope[:n])
            parts += scope[shared:]
        if all(parts):
            yield ".".join(parts)


class Group(nn.Module):
    """Holds layers under a common path."""


def place(root: nn.Module, path: str, layer: nn.Module) -> bool:
    """Gives whether the path was free."""
    *parents, name = path.split(".")
    holder = root
    for parent in parents:
        if parent not in holder._parts:
            holder.add_module(parent, Group())
        if not isinstance(child := holder._parts[parent], Group):
            return False
        holder = child
    if name in holder._parts:
        return False
    holder.add_module(name, layer)
    return True
