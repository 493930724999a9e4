"""Data sets in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hubel._core import Preprocess


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples along the first axis of two arrays. Images are (N, C, H, W), and 8-bit ones get preprocessed."""

    inputs: NDArray[Any]
    targets: NDArray[Any]
    classes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if len(self.inputs) != len(self.targets):
            raise ValueError(f"got {len(self.inputs)} inputs but {len(self.targets)} targets")

    def __len__(self) -> int:
        return len(self.inputs)

    def subset(self, samples: slice | Sequence[int] | NDArray[Any]) -> Dataset:
        """Some of the samples, by a slice, by their indices or by a mask."""
        return Dataset(self.inputs[samples], self.targets[samples], self.classes)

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
