"""The layers of Nemkov et al.: second-order convolution with dynamic receptive fields."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hubel import _core
from hubel.nn.module import Module

if TYPE_CHECKING:
    from hubel._core import IntOrInts, TensorLike


@dataclass(frozen=True)
class Fields:
    """Dynamic receptive fields. In training, each neuron of each sample draws a template with probability `rate`.

    `templates` is how many random ones to make, which move each tap by at most `radius` (1 or 2), or a bank of
    indices in shape (count, kh, kw). An (Ho, Wo) `assignment` fixes each neuron's template instead, with -1 for square.
    """

    templates: int | TensorLike = 32
    radius: int = 1
    rate: float = 0.25
    assignment: TensorLike | None = None


class CLayer(Module):
    """activation(bias + weight * v + square_weight * v²), summed over the taps v of each receptive field.

    `fields` is None for square ones, "dynamic" (or True) for the default `Fields`, a `Fields`, or a bank of
    templates. Evaluation always uses square fields. `connections` lists, for each output map, the input maps
    that it reads; the weights are then (links, kh, kw), in that order.
    """

    def __init__(
        self,
        in_maps: int,
        out_maps: int,
        kernel_size: IntOrInts,
        order: int = 2,
        fields: Fields | TensorLike | None = None,
        connections: Sequence[Sequence[int]] | None = None,
        *,
        stride: IntOrInts = 1,
        padding: IntOrInts = 0,
        activation: str | None = "scaled_tanh",
    ) -> None:
        chosen = _as_fields(fields)
        templates = chosen.templates if chosen else None
        if chosen and isinstance(templates, int):
            templates = _core.random_templates(kernel_size, templates, chosen.radius)
        dynamics = (templates, chosen.rate, chosen.assignment) if chosen else (None, 0.0, None)
        table = [] if connections is None else [list(inputs) for inputs in connections]
        self._become(
            "CLayer", in_maps, out_maps, kernel_size, order, *dynamics, table, stride, padding, activation or "none"
        )


def _as_fields(fields: Fields | TensorLike | None) -> Fields | None:
    if isinstance(fields, str):
        if fields not in ("square", "dynamic"):
            raise ValueError(f"fields must be 'square', 'dynamic', a Fields or a bank of templates, got {fields!r}")
        fields = fields == "dynamic"
    if isinstance(fields, bool):
        return Fields() if fields else None
    return fields if fields is None or isinstance(fields, Fields) else Fields(fields)


class SLayer(Module):
    """scaled_tanh(bias + weight * the sum of each k x k window), with one weight and one bias per map."""

    def __init__(self, maps: int, k: int) -> None:
        self._become("SLayer", maps, k)


class ScaledTanh(Module):
    """LeCun's 1.7159 tanh(2 x / 3)."""

    def __init__(self) -> None:
        self._become("ScaledTanh")
