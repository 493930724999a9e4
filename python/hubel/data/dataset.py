"""Data sets in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hubel._core import Preprocess

VOID = 255


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples along the first axis of two arrays. Images are (N, C, H, W), and 8-bit ones get preprocessed."""

    inputs: NDArray[Any]
    targets: NDArray[Any]
    classes: Sequence[str] = ()
    # Samples of one group, such as views of one object, belong on the same side of a split.
    groups: NDArray[Any] | None = None
    # The label of pixels that do not count, for a loss's `ignore_index`.
    void: int | None = None

    def __post_init__(self) -> None:
        if len(self.inputs) != len(self.targets):
            raise ValueError(f"got {len(self.inputs)} inputs but {len(self.targets)} targets")

    def __len__(self) -> int:
        return len(self.inputs)

    def subset(self, samples: slice | Sequence[int] | NDArray[Any]) -> Dataset:
        """Some of the samples, by a slice, by their indices or by a mask."""
        groups = None if self.groups is None else self.groups[samples]
        return replace(self, inputs=self.inputs[samples], targets=self.targets[samples], groups=groups)

    def sample(self, count: int, seed: int = 0) -> Dataset:
        """At most `count` samples, drawn at random."""
        return self.subset(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def split(self, held_out: float = 0.2, seed: int = 0) -> tuple[Dataset, Dataset]:
        """The rest and a held-out share: of whole groups if there are groups, and otherwise of each class."""
        rng = np.random.default_rng(seed)
        units = np.arange(len(self)) if self.groups is None else self.groups
        strata = (
            self.targets if self.targets.ndim == 1 and self.classes and self.groups is None else np.zeros(len(self))
        )
        chosen = []
        for stratum in np.unique(strata):
            members = rng.permutation(np.unique(units[strata == stratum]))
            chosen += members[: min(max(1, round(held_out * len(members))), len(members) - 1)].tolist()
        if not chosen or not 0 < held_out < 1:
            raise ValueError(f"cannot hold out {held_out} of {len(self)} samples")
        return self.subset(~np.isin(units, chosen)), self.subset(np.isin(units, chosen))

    def standardise(self) -> Preprocess:
        """The preprocessing that gives each channel of these 8-bit images mean 0 and deviation 1."""
        if self.inputs.dtype != np.uint8 or self.inputs.ndim != 4 or not self.inputs.size:
            raise ValueError(
                f"expected 8-bit (N, C, H, W) images, got {self.inputs.dtype} in shape {self.inputs.shape}"
            )
        # An even sample of a few million pixels is exact to about three digits.
        pixels = self.inputs[:: -(-self.inputs.size // 10_000_000)] / 255
        mean, deviation = pixels.mean((0, 2, 3)), pixels.std((0, 2, 3))
        return Preprocess(mean.round(4).tolist(), np.where(deviation > 1e-3, deviation, 1).round(4).tolist())

    def __repr__(self) -> str:
        classes = f", {len(self.classes)} classes" if len(self.classes) else ""
        return f"Dataset({len(self)} samples of {self.inputs.dtype} {self.inputs.shape[1:]}{classes})"
