"""Data sets whose samples are read when they are needed."""

from __future__ import annotations

import math
import zlib
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from hubel._core import Preprocess
from hubel.data.dataset import Dataset
from hubel.data.samples import MOST_BYTES_IN_MEMORY, Array, Samples, Selection, Size, is_image
from hubel.data.workers import default_workers, in_chunks

Same = TypeVar("Same", bound="Lazy")
_DEFAULT_AREA = 224 * 224


def within_area(size: Size, area: int) -> Size:
    """The size, scaled down if it has more pixels than that."""
    scale = min(1.0, math.sqrt(area / (size[0] * size[1])))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


class Lazy(Samples):
    """Its 8-bit images come out with one size and one number of channels.

    `stream` says whether a trainer reads it batch by batch. By default it does past 1 GiB.
    """

    groups = None
    # Whether a sample is the same each time it is read.
    _is_fixed = True

    def __init__(self, count: int, size: int | Size | None, channels: int | None, stream: bool | None) -> None:
        self.classes, self.void, self.stream = (), None, stream
        self.workers = default_workers()
        self._numbers = np.arange(count)
        self._labels: Array | None = None
        # For each of the source's labels, the one to give instead.
        self._new_labels: Array | None = None
        self._steps = None if size is None else Preprocess(size=size)
        self._channels = channels
        # What `_survey` finds.
        self.usual_size: Size = (1, 1)
        self._sizes_differ, self._most_channels = False, 1
        # What has been read, for each way of fitting the images.
        self._cache: dict[str, Any] = {}

    @abstractmethod
    def _read(self, number: int) -> tuple[Array, Array]:
        """As `original`, by a sample's number in the whole source."""

    def _survey(self, shapes: Array) -> None:
        """Takes note of the images' (height, width, channels)."""
        height, width = np.median(shapes[:, :2], axis=0).astype(int).tolist()
        self.usual_size = height, width
        self._sizes_differ = bool((shapes[:, :2] != self.usual_size).any())
        self._most_channels = int(shapes[:, 2].max())

    def _changed(self: Same, **attributes: Any) -> Same:
        other = object.__new__(type(self))
        vars(other).update(vars(self), **attributes)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def labels(self) -> Array | None:
        return None if self._labels is None else self._relabelled(self._labels[self._numbers])

    def _relabelled(self, labels: Array) -> Array:
        if self._new_labels is None:
            return labels
        # Others, such as those that a loss ignores, stay.
        names_a_class = (labels >= 0) & (labels < len(self._new_labels))
        return np.where(names_a_class, self._new_labels[np.where(names_a_class, labels, 0).astype(int)], labels)

    @property
    def size(self) -> Size:
        """The images' height and width: as given, or the median, with about 224 x 224 pixels at most if they differ."""
        if self._steps and self._steps.size:
            return self._steps.size
        return within_area(self.usual_size, _DEFAULT_AREA) if self._sizes_differ else self.usual_size

    @property
    def channels(self) -> int:
        return self._channels or self._most_channels

    @property
    def is_cropped(self) -> bool:
        return bool(self._steps and self._steps.shorter_side)

    def subset(self: Same, samples: Selection) -> Same:
        return self._changed(_numbers=self._numbers[samples], _cache={})

    def resized(self: Same, size: Size | None, channels: int | None = None) -> Same:
        """The same samples in another size; with None, in the size that suits a trainer."""
        return self._changed(_steps=size and Preprocess(size=size), _channels=channels or self._channels)

    def fitted_to(self: Same, steps: Preprocess, like: Lazy | None = None) -> Same:
        """The samples as a trainer with these steps needs them, and like its training data."""
        channels = self._channels
        if channels is None and (planes := max(len(steps.mean), len(steps.std))) > 1:
            channels = planes
        own = self._steps
        if own is None and steps.size:
            # Small images of one size stay small, and the trainer scales them batch by batch.
            if self._sizes_differ or math.prod(self.usual_size) > math.prod(steps.size):
                own = Preprocess(0, 1, steps.size, 0 if self._has_masks() else steps.shorter_side, steps.interpolation)
        elif own is None and like is not None and (self._sizes_differ or not self._has_masks()):
            own = Preprocess(size=like.size)
        return self._changed(_steps=own, _channels=channels or (None if like is None else like.channels))

    def _has_masks(self) -> bool:
        return self._labels is None and self._read(int(self._numbers[0]))[1].ndim >= 2

    def original(self, index: int) -> tuple[Array, Array]:
        x, target = self._read(int(self._numbers[index]))
        return x, self._relabelled(target)

    def name_of(self, index: int) -> str:
        return f"sample {self._numbers[index]}"

    def _fitted(self, index: int, steps: Preprocess) -> tuple[Array, Array]:
        x, target = self.original(index)
        if not is_image(x):
            return x, target
        if x.shape[2] > self.channels and not self._channels:
            raise ValueError(f"{self.name_of(index)} has {x.shape[2]} channels, but others have fewer; give `channels`")
        if target.ndim == 2 and target.shape == x.shape[:2] != self.size:
            from hubel.images import resize_mask

            target = resize_mask(target, self.size)
        if x.shape != (*self.size, self.channels) or self.is_cropped:
            x = steps.fit(np.ascontiguousarray(x), self.channels)
        return x, target

    def batch(self, indices: Array) -> tuple[Array, Array]:
        if (loaded := self._cache.get(f"load {self._fitting()}")) is not None:
            return Dataset.batch(loaded, indices)
        steps = self._steps or Preprocess(size=self.size)
        pairs = [self._fitted(index, steps) for index in indices.tolist()]
        for index, pair in zip(indices.tolist(), pairs, strict=True):
            if (shapes := [part.shape for part in pair]) != (expected := [part.shape for part in pairs[0]]):
                raise ValueError(f"{self.name_of(index)} has the shapes {shapes}, but others have {expected}")
        inputs, targets = (np.stack(column) for column in zip(*pairs, strict=True))
        return inputs.transpose(0, 3, 1, 2) if is_image(inputs[0]) else inputs, targets

    def _fitting(self) -> str:
        return f"{self._steps or Preprocess(size=self.size)} {self.channels}"

    def streams(self) -> bool:
        if self.stream is not None or not self._is_fixed:
            return self.stream is not False
        return len(self) * sum(np.asarray(part).nbytes for part in self[0]) > MOST_BYTES_IN_MEMORY

    def load(self) -> Dataset:
        """All samples, decoded into memory."""
        if (key := f"load {self._fitting()}") not in self._cache:
            inputs, targets = (
                np.empty_like(part, shape=(len(self), *part.shape[1:])) for part in self.batch(np.arange(1))
            )

            def fill(indices: Array) -> None:
                inputs[indices], targets[indices] = self.batch(indices)

            for _ in in_chunks(fill, len(self), self.workers, "reading"):
                pass
            self._cache[key] = Dataset(inputs, targets, self.classes, void=self.void)
        loaded: Dataset = self._cache[key]
        return loaded

    def identity(self) -> str:
        """Words that differ for other data. This reads every sample, and so raises if one is broken."""

        def checksum(indices: Array) -> int:
            return zlib.crc32(b"".join(part.tobytes() for part in self.batch(indices)))

        if (key := f"identity {self._fitting()}") not in self._cache:
            sums = np.fromiter(in_chunks(checksum, len(self), self.workers, "checking"), np.uint32)
            self._cache[key] = f"{(len(self), *self[0][0].shape)} streamed, with checksum {zlib.crc32(sums.data)}"
        return str(self._cache[key])

    def standardise(self) -> Preprocess:
        if self.streams():
            return Samples.standardise(self.subset(slice(None, None, -(-len(self) // 500))))
        return self.load().standardise()

    def with_classes(self: Same, classes: Sequence[str]) -> Same:
        """The same samples, labelled by their class names' places in `classes`."""
        if list(classes[: len(self.classes)]) == list(self.classes) or self._has_masks():
            return self._changed(classes=max(self.classes, list(classes), key=len))
        new, unknown = self._places_in(classes)
        if unknown:
            raise ValueError(f"the data has the class '{unknown[0]}', which the training data lacks")
        mapping = new if self._new_labels is None else new[self._new_labels]
        return self._changed(classes=list(classes), _new_labels=mapping, _cache={})

    def read_like(self: Same, *others: Lazy) -> Same:
        """The same samples, with ambiguous labels taken as the data set's other parts show them to be meant."""
        return self

    def __repr__(self) -> str:
        classes = f", {len(self.classes)} classes" if len(self.classes) else ""
        return f"{type(self).__name__}({len(self)} samples{classes})"
