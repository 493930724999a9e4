"""The layers of Fuhl and Kasneci. Their parameters train at a tenth of the learning rate, without weight decay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hubel import _core
from hubel.nn.containers import Indexed
from hubel.nn.module import Module

if TYPE_CHECKING:
    from hubel._core import IntOrInts


class PerceptronPool(Module):
    """`units` perceptrons, a square number, read each window of each channel; their outputs lie side by side.

    `activation` is None, "relu", "sigmoid" or "tanh". `init` is "average", "pattern" or "glorot"; the default
    is "average" for one unit and "pattern" for more. `sharing` gives perceptrons of its own to each "channel"
    (which needs `channels`), each window's position ("field", which needs `input_size`), or both ("tensor").
    """

    def __init__(
        self,
        window: IntOrInts = 2,
        stride: IntOrInts | None = None,
        units: int = 1,
        *,
        padding: IntOrInts = 0,
        bias: bool = True,
        activation: str | None = None,
        init: str = "auto",
        sharing: str = "all",
        channels: int = 0,
        input_size: IntOrInts = 0,
        lr_factor: float = 0.1,
    ) -> None:
        settings = window, stride, units, padding, bool(bias), activation or "none", sharing
        self._become("PerceptronPool", *settings, init, channels, input_size)
        _set_lr_factor(self, lr_factor)


class MLPPool(Indexed):
    """A small network of perceptrons that pools each window to one value: NN-4-1, NN-16-1 and deeper ones.

    `activation` follows each hidden layer, and `output_activation` the last. Without the former, the layers
    run as one.
    """

    def __init__(
        self,
        hidden: int | Sequence[int] = 4,
        window: IntOrInts = 2,
        stride: IntOrInts | None = None,
        *,
        padding: IntOrInts = 0,
        bias: bool = True,
        activation: str | None = None,
        output_activation: str | None = None,
        init: str = "auto",
        lr_factor: float = 0.1,
    ) -> None:
        layers = list(hidden) if isinstance(hidden, Sequence) else [hidden]
        activations = activation or "none", output_activation or "none"
        self._become("MLPPool", layers, window, stride, padding, bool(bias), *activations, init)
        _set_lr_factor(self, lr_factor)

    def _wrap_child(self, core: _core.Module, wrapped: dict[int, Any]) -> Module:
        return PerceptronPool._round(core, wrapped, "average", 0, 0)


class PerceptronUpscale(Module):
    """Makes images `scale` times as high and wide, with scale² perceptrons on each window at stride 1.

    The edge is repeated to keep the size exact. It starts as linear interpolation.
    """

    def __init__(
        self,
        scale: int = 2,
        window: int = 2,
        *,
        bias: bool = True,
        activation: str | None = None,
        lr_factor: float = 0.1,
    ) -> None:
        self._become("PerceptronUpscale", scale, window, bool(bias), activation or "none")
        _set_lr_factor(self, lr_factor)


def _set_lr_factor(layer: Module, factor: float) -> None:
    for parameter in layer.parameters():
        parameter.lr_factor = factor
