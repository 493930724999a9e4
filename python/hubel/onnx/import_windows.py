"""The import rules of convolution, pooling and resizing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

import hubel as hb
from hubel.onnx.folding import evaluate
from hubel.onnx.import_rules import Function, floats, numbers, require, rule


class Window:
    """The attributes that convolution and pooling share."""

    def __init__(
        self,
        auto_pad: str = "NOTSET",
        kernel_shape: Sequence[int] | None = None,
        pads: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
    ) -> None:
        require({len(kernel_shape or "hw"), len(pads) // 2, len(strides), len(dilations)} == {2}, "not two-dimensional")
        require(auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad '{auto_pad}'")
        self.kernel, self.stride, self.dilation = kernel_shape, strides, dilations
        self._auto_pad, self._pads = auto_pad, pads

    def own_padding(self) -> Sequence[int] | None:
        """The padding, if it is the same on both sides and for every input."""
        symmetric = "SAME" not in self._auto_pad and self._pads[:2] == self._pads[2:]
        return self._pads[:2] if symmetric else None

    def amounts(self, x: hb.Tensor, kernel: Sequence[int]) -> list[Any]:
        """The padding, in the order of `hubel.pad`."""
        require(x.ndim == 4, "not two-dimensional")
        amounts = []
        for axis in (1, 0):
            pair = [self._pads[axis], self._pads[axis + 2]]
            if "SAME" in self._auto_pad:
                total = max(0, (kernel[axis] - 1) * self.dilation[axis] - (x.shape[2 + axis] - 1) % self.stride[axis])
                pair = [total // 2, total - total // 2][:: 1 if self._auto_pad == "SAME_UPPER" else -1]
            amounts += pair
        return amounts

    def padded(self, x: hb.Tensor, kernel: Sequence[int]) -> hb.Tensor:
        """The input with the padding that a convolution cannot add itself."""
        return x if self.own_padding() else hb.pad(x, self.amounts(x, kernel))


@rule("Conv")
def _conv(group: int = 1, **settings: Any) -> Function:
    w = Window(**settings)

    def run(x: Any, weight: Any, bias: Any = None) -> hb.Tensor:
        require(weight.ndim == 4, "not two-dimensional")
        padded = w.padded(floats(x), weight.shape[2:])
        return hb.conv2d(padded, floats(weight), bias, w.stride, w.own_padding() or 0, w.dilation, group)

    return run


@rule("ConvTranspose")
def _conv_transpose(group: int = 1, output_padding: Sequence[int] = (0, 0), **settings: Any) -> Function:
    w = Window(**settings)
    require("SAME" not in settings.get("auto_pad", ""), "auto_pad")

    def run(x: Any, weight: Any, bias: Any = None) -> hb.Tensor:
        require(weight.ndim == 4, "not two-dimensional")
        y = hb.conv_transpose2d(
            floats(x), floats(weight), bias, w.stride, w.own_padding() or 0, output_padding, group, w.dilation
        )
        return y if w.own_padding() else hb.pad(y, [-amount for amount in w.amounts(y, ())])

    return run


def _pools_itself(w: Window, kernel: Sequence[int], ceil_mode: int) -> Sequence[int] | None:
    padding = w.own_padding()
    fits = padding is not None and all(2 * amount <= side for amount, side in zip(padding, kernel, strict=True))
    require(fits or not ceil_mode, "ceil_mode with uneven or wide padding")
    return padding if fits else None


@rule("MaxPool")
def _max_pool(kernel_shape: list[int], ceil_mode: int = 0, storage_order: int = 0, **settings: Any) -> Function:
    w = Window(kernel_shape=kernel_shape, **settings)
    padding = _pools_itself(w, kernel_shape, ceil_mode)

    def run(x: Any) -> hb.Tensor:
        x = floats(x) if padding else hb.pad(floats(x), w.amounts(x, kernel_shape), value=-math.inf)
        return hb.max_pool2d(x, kernel_shape, w.stride, padding or 0, w.dilation, bool(ceil_mode))

    return run


@rule("AveragePool")
def _average_pool(kernel_shape: list[int], ceil_mode: int = 0, count_include_pad: int = 0, **settings: Any) -> Function:
    w = Window(kernel_shape=kernel_shape, **settings)
    require(set(w.dilation) == {1}, "dilations")
    padding = _pools_itself(w, kernel_shape, ceil_mode)

    def run(x: Any) -> hb.Tensor:
        if padding:
            return hb.avg_pool2d(floats(x), kernel_shape, w.stride, padding, bool(ceil_mode), bool(count_include_pad))

        def pooled(values: hb.Tensor) -> hb.Tensor:
            return hb.avg_pool2d(hb.pad(values, w.amounts(x, kernel_shape)), kernel_shape, w.stride)

        return pooled(floats(x)) / (1 if count_include_pad else pooled(hb.ones(1, 1, *x.shape[2:])))

    return run


def _own_mode(mode: str, coordinates: str, rounding: str, whole: bool, side: Any) -> str | None:
    """Hubel's mode for these of ONNX's. `whole` says that the scales are whole numbers."""
    if coordinates == "pytorch_half_pixel" and (whole or side() > 1):
        coordinates = "half_pixel"
    if mode == "linear":
        return "bilinear" if coordinates in ("half_pixel", "align_corners") else None
    if mode == "nearest" and (coordinates, rounding) == ("asymmetric", "floor"):
        return "nearest"
    rounds = rounding == "round_prefer_ceil" or (rounding == "round_prefer_floor" and whole)
    return "nearest-exact" if mode == "nearest" and coordinates == "half_pixel" and rounds else None


def _resize_by_reference(x: hb.Tensor, axis: int, amount: Any, settings: dict[str, Any]) -> hb.Tensor:
    """Any other mode, for this one size: ONNX's reference resizes a ramp or an identity matrix."""
    count, nearest = int(x.shape[axis]), settings.get("mode", "nearest") == "nearest"
    probe = np.arange(count, dtype=np.float64) if nearest else np.eye(count)
    target = [None, np.array([amount], np.float32)]
    if not isinstance(amount, float):
        target = [None, None, np.array([int(amount)], np.int64)]
    found = evaluate(onnx.helper.make_node("Resize", [], [], axes=[probe.ndim - 1], **settings), [probe, *target], 19)
    if nearest:
        return x.index_select(axis, np.rint(found).astype(np.int64))
    return (x.transpose(axis, -1) @ found).transpose(axis, -1)


@rule("Resize")
def _resize(
    axes: Any = None, keep_aspect_ratio_policy: str = "stretch", extrapolation_value: float = 0, **settings: Any
) -> Function:
    mode, rounding = settings.get("mode", "nearest"), settings.get("nearest_mode", "round_prefer_floor")
    coordinates = settings.get("coordinate_transformation_mode", "half_pixel")
    require(not coordinates.startswith("tf_"), f"the coordinates '{coordinates}'")
    require(keep_aspect_ratio_policy == "stretch", "keep_aspect_ratio_policy")

    def run(x: Any, roi: Any = None, scales: Any = None, sizes: Any = None) -> hb.Tensor:
        x, factors = floats(x), numbers(scales, "scales")
        given = dict(
            zip((axis % x.ndim for axis in axes or range(x.ndim)), factors or numbers(sizes, "sizes"), strict=True)
        )
        amounts = [given.get(axis, 1.0 if factors else x.shape[axis]) for axis in range(x.ndim)]
        if not factors and isinstance(sizes, np.ndarray) and repr(amounts[0]) == repr(x.shape[0]):
            # A constant batch is the one that the file was exported with.
            amounts[0] = x.shape[0]
        kept = [amounts[axis] == (1 if factors else x.shape[axis]) for axis in range(min(2, x.ndim))]
        whole = bool(factors) and all(factor.is_integer() for factor in factors)
        sides = (
            amounts[2:]
            if whole or not factors
            else [int(int(n) * s) for n, s in zip(x.shape[2:], amounts[2:], strict=True)]
        )
        own = _own_mode(mode, coordinates, rounding, whole, lambda: min(sides))
        corners = coordinates == "align_corners"
        # With other scales, PyTorch's rules depart from ONNX's at the corners and where a side does not grow.
        exact = (
            whole
            or not factors
            or not (corners or any(side in (n, 2 * n) for side, n in zip(sides, x.shape[2:], strict=True)))
        )
        if x.ndim == 4 and all(kept) and own and exact and not settings.get("antialias"):
            return hb.interpolate(x, None if factors else sides, amounts[2:] if factors else None, own, corners)
        for axis, amount in enumerate(amounts):
            if amount != (1 if factors else x.shape[axis]):
                x = _resize_by_reference(x, axis, amount, settings)
        return floats(x)

    return run
