"""Gradient clipping for steps taken by hand. `Trainer` has `clip_grad_norm`."""

from collections.abc import Iterable

from hubel import _core
from hubel._core import Tensor


def _as_list(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float) -> float:
    """Scale the gradients so that their joint L2 norm is at most `max_norm`. Give the norm before."""
    return _core.clip_grad_norm_(_as_list(parameters), max_norm)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each gradient's elements to the range from `-clip_value` to `clip_value`."""
    _core.clip_grad_value_(_as_list(parameters), clip_value)
