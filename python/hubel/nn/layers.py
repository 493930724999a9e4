"""The standard layers. Arguments, defaults, parameter names and initial weights follow PyTorch.

`inplace` is accepted and has no effect: a plan reuses memory by itself.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hubel.nn.module import Module

if TYPE_CHECKING:
    from hubel._core import IntOrInts


class Conv2d(Module):
    """Convolution of (N, C, H, W) images. `padding` may also be "same" or "valid"."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: IntOrInts | str = 0,
        dilation: IntOrInts = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        self._become(
            "Conv2d",
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bool(bias),
            padding_mode,
        )


class Linear(Module):
    """`x @ weight.T + bias` along the last axis."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self._become("Linear", in_features, out_features, bool(bias))


class BatchNorm1d(Module):
    """Batch normalisation of (N, C) or (N, C, L) values."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        self._become("BatchNorm1d", num_features, eps, momentum, affine, track_running_stats)


class BatchNorm2d(Module):
    """Batch normalisation of (N, C, H, W) images."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        self._become("BatchNorm2d", num_features, eps, momentum, affine, track_running_stats)


class MaxPool2d(Module):
    """The maximum of each window. The stride defaults to the window."""

    def __init__(
        self,
        kernel_size: IntOrInts,
        stride: IntOrInts | None = None,
        padding: IntOrInts = 0,
        dilation: IntOrInts = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self._become("MaxPool2d", kernel_size, stride, padding, dilation, ceil_mode)


class AvgPool2d(Module):
    """The mean of each window. The stride defaults to the window."""

    def __init__(
        self,
        kernel_size: IntOrInts,
        stride: IntOrInts | None = None,
        padding: IntOrInts = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self._become("AvgPool2d", kernel_size, stride, padding, ceil_mode, count_include_pad)


class AdaptiveAvgPool2d(Module):
    """Averages images of any size down to `output_size`."""

    def __init__(self, output_size: IntOrInts) -> None:
        self._become("AdaptiveAvgPool2d", output_size)


class Flatten(Module):
    """Merges a range of axes; by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self._become("Flatten", start_dim, end_dim)


class Dropout(Module):
    """In training, zeroes each element with probability `p` and scales up the rest."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self._become("Dropout", p)


class Identity(Module):
    """Gives its input back."""

    def __init__(self) -> None:
        self._become("Identity")


class ReLU(Module):
    """max(x, 0)."""

    def __init__(self, inplace: bool = False) -> None:
        self._become("ReLU")


class LeakyReLU(Module):
    """x, times `negative_slope` where it is negative."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self._become("LeakyReLU", negative_slope)


class Sigmoid(Module):
    """1 / (1 + exp(-x))."""

    def __init__(self) -> None:
        self._become("Sigmoid")


class Tanh(Module):
    """The hyperbolic tangent."""

    def __init__(self) -> None:
        self._become("Tanh")


class GELU(Module):
    """x times the normal distribution's function at x. `approximate` is "none" or "tanh"."""

    def __init__(self, approximate: str = "none") -> None:
        self._become("GELU", approximate)


class SiLU(Module):
    """x * sigmoid(x)."""

    def __init__(self, inplace: bool = False) -> None:
        self._become("SiLU")


class Softmax(Module):
    """Probabilities along an axis. Losses and `Model.predict` take logits, and need none before them."""

    def __init__(self, dim: int) -> None:
        self._become("Softmax", dim)


class ConvTranspose2d(Module):
    """The transpose of a convolution, which makes images `stride` times as large."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: IntOrInts = 0,
        output_padding: IntOrInts = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: IntOrInts = 1,
    ) -> None:
        window = kernel_size, stride, padding, output_padding
        self._become("ConvTranspose2d", in_channels, out_channels, *window, groups, bool(bias), dilation)


class Upsample(Module):
    """Resizes images to `size` or by `scale_factor`. `mode` is "nearest", "nearest-exact" or "bilinear"."""

    def __init__(
        self,
        size: IntOrInts | None = None,
        scale_factor: float | tuple[float, float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        scales = [] if scale_factor is None else np.atleast_1d(scale_factor).tolist()
        self._become("Upsample", size, scales, mode, bool(align_corners))


class PixelShuffle(Module):
    """Lays each r * r channels out as r x r pixels."""

    def __init__(self, upscale_factor: int) -> None:
        self._become("PixelShuffle", upscale_factor)
