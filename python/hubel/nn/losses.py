"""Losses as modules. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hubel.nn.module import Module

if TYPE_CHECKING:
    from hubel._core import TensorLike


class CrossEntropyLoss(Module):
    """The loss of (N, C, ...) logits for (N, ...) class indices, or for probabilities in the logits' shape."""

    def __init__(
        self,
        weight: TensorLike | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self._become("CrossEntropyLoss", weight, ignore_index, reduction, label_smoothing)


class MSELoss(Module):
    """The squared error. Output and target must have the same shape."""

    def __init__(self, *, reduction: str = "mean") -> None:
        self._become("MSELoss", reduction)


class L1Loss(Module):
    """The absolute error. Output and target must have the same shape."""

    def __init__(self, *, reduction: str = "mean") -> None:
        self._become("L1Loss", reduction)


class BCEWithLogitsLoss(Module):
    """Binary cross entropy of logits, for targets from 0 to 1 in the same shape."""

    def __init__(
        self, weight: TensorLike | None = None, *, reduction: str = "mean", pos_weight: TensorLike | None = None
    ) -> None:
        self._become("BCEWithLogitsLoss", weight, reduction, pos_weight)
