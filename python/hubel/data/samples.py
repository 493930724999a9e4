"""What all data sets have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hubel._core import Preprocess

VOID = 255
_MOST_CLASSES = 100_000
# Images that take more than this once decoded are streamed.
MOST_BYTES_IN_MEMORY = 1 << 30

Array = NDArray[Any]
Selection = slice | Sequence[int] | Array
Size = tuple[int, int]


def is_image(x: Array) -> bool:
    return x.dtype == np.uint8 and x.ndim == 3


def numbered_classes(count: int) -> list[str]:
    return [str(label) for label in range(count)]


def are_numbered(classes: Sequence[str]) -> bool:
    return list(classes) == numbered_classes(len(classes))


def classes_of(labels: Array, void: int | None = None) -> list[str]:
    """Names for the classes that these labels count."""
    labels = labels[labels != void]
    if (wrong := labels[(labels < 0) | (labels >= _MOST_CLASSES) | (labels != np.floor(labels))]).size:
        raise ValueError(f"labels must be whole numbers from 0 to {_MOST_CLASSES - 1:,}, got {wrong[0]}")
    return numbered_classes(int(labels.max(initial=0)) + 1)


def has_channels_first(shape: Sequence[int]) -> bool:
    """Whether an image in a data set is (C, H, W) and not (H, W, C). Its channels are the shorter end."""
    return shape[0] <= shape[2]


class Samples(ABC):
    """Numbered pairs of an input and a target."""

    classes: Sequence[str]
    # Samples of one group, such as views of one object, belong on the same side of a split.
    groups: Array | None
    # The label of pixels that do not count, for a loss's `ignore_index`.
    void: int | None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, indices: Array) -> tuple[Array, Array]:
        """Some samples along the first axis of two arrays. Images are (N, C, H, W)."""

    @abstractmethod
    def subset(self, samples: Selection) -> Self:
        """Some of the samples, by a slice, by their indices or by a mask."""

    @property
    @abstractmethod
    def labels(self) -> Array | None:
        """Each sample's class, if it has one that is known without reading the sample."""

    def __getitem__(self, index: int) -> tuple[Array, Any]:
        inputs, targets = self.batch(np.array([range(len(self))[index]]))
        return inputs[0], targets[0]

    def original(self, index: int) -> tuple[Array, Array]:
        """A sample before any resizing. An 8-bit image is (H, W, C)."""
        x, target = self[index]
        return x.transpose(1, 2, 0) if is_image(x) else x, np.asarray(target)

    def name_of(self, index: int) -> str:
        """Its file's path, or else words for it."""
        return f"sample {index}"

    def sample(self, count: int, seed: int = 0) -> Self:
        """At most `count` samples, drawn at random."""
        return self.subset(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def split(self, held_out: float = 0.2, seed: int = 0) -> tuple[Self, Self]:
        """The rest and a held-out share: of whole groups if there are groups, and otherwise of each class."""
        rng = np.random.default_rng(seed)
        units = np.arange(len(self)) if self.groups is None else self.groups
        by_class = self.labels is not None and len(self.classes) and self.groups is None
        strata = np.asarray(self.labels) if by_class else np.zeros(len(self))
        order = np.argsort(strata, kind="stable")
        chosen = []
        for stratum in np.split(units[order], np.flatnonzero(np.diff(strata[order])) + 1):
            members = rng.permutation(np.unique(stratum))
            chosen.append(members[: min(max(1, round(held_out * len(members))), len(members) - 1)])
        is_held_out = np.isin(units, np.concatenate(chosen))
        if not is_held_out.any() or not 0 < held_out < 1:
            raise ValueError(f"cannot hold out {held_out} of {len(self)} samples")
        return self.subset(~is_held_out), self.subset(is_held_out)

    def standardise(self) -> Preprocess:
        """The preprocessing that gives each channel of these 8-bit images mean 0 and deviation 1."""
        first = self.batch(np.arange(min(len(self), 1)))[0]
        if first.dtype != np.uint8 or first.ndim != 4 or not first.size:
            shape = len(self), *first.shape[1:]
            raise ValueError(f"expected 8-bit (N, C, H, W) images, got {first.dtype} in shape {shape}")
        # An even sample of a few million pixels is exact to about three digits.
        images = self.batch(np.arange(0, len(self), -(-len(self) * first.size // 10_000_000)))[0]
        counts = np.stack([np.bincount(plane.ravel(), minlength=256) for plane in images.transpose(1, 0, 2, 3)])
        shares, values = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
        mean = (shares * values).sum(1)
        deviation = np.sqrt((shares * (values - mean[:, None]) ** 2).sum(1))
        return Preprocess(mean.round(4).tolist(), np.where(deviation > 1e-3, deviation, 1).round(4).tolist())
