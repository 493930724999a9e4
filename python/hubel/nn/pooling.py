"""The poolings that Fuhl and Kasneci compare perceptrons with. Below, x is one channel's window."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hubel import _core
from hubel.nn.layers import Linear
from hubel.nn.module import Module

if TYPE_CHECKING:
    from hubel._core import IntOrInts


class _Pool(Module):
    _kind: str

    def __init__(self, window: IntOrInts = 2, stride: IntOrInts | None = None, padding: IntOrInts = 0) -> None:
        self._become(self._kind, window, stride, padding)


class _GuidedPool(Module):
    """Takes its settings, per sample and channel, from a small network on the input's global average."""

    _kind: str

    def __init__(
        self, channels: int, window: IntOrInts = 2, stride: IntOrInts | None = None, padding: IntOrInts = 0
    ) -> None:
        self._become(self._kind, channels, window, stride, padding)

    def _wrap_child(self, core: _core.Module, wrapped: dict[int, Any]) -> Module:
        return Linear._round(core, wrapped)


class StochasticPool(_Pool):
    """Training picks one element with probability x / sum x, and evaluation gives sum x² / sum x."""

    _kind = "StochasticPool"


class MixedPool(_Pool):
    """a max + (1 - a) mean, with a = sigmoid(`mix`), which starts at 0.5."""

    _kind = "MixedPool"


class GatedPool(_Pool):
    """a max + (1 - a) mean, with a = sigmoid(`weight` · x)."""

    _kind = "GatedPool"


class DetailPreservingPool(_Pool):
    """DPP: the mean weighted by exp(`alpha`) + (d / mean d)^(exp(`power`) / 2), with d = (x - mean x)² + 0.001."""

    _kind = "DetailPreservingPool"


class GuidedPool(_GuidedPool):
    """GFGP: the sum of x softmax(λ x), with λ from the input's global average."""

    _kind = "GuidedPool"


class ISPGaussPool(_GuidedPool):
    """mean + softplus(mu + sigma ε) std, with ε standard normal in training and 0 in evaluation."""

    _kind = "ISPGaussPool"


class HalfGaussPool(_GuidedPool):
    """mean + sigma |ε| std. Evaluation puts sqrt(2 / π) for |ε|."""

    _kind = "HalfGaussPool"
