"""Data sets whose samples are read when they are needed."""

import math
import zlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from hubel._core import Preprocess
from hubel.data.dataset import Dataset
from hubel.data.matching import TRAINING_DATA, places_in, relabelled
from hubel.data.samples import MOST_BYTES_IN_MEMORY, VOID, Array, Samples, Selection, Size, classes_of, is_image
from hubel.data.workers import default_workers, in_chunks

_DEFAULT_AREA = 224 * 224
# In place of the values in masks whose source says what is void.
PLAIN_VOID = frozenset({0, 1, VOID})


def within_area(size: Size, area: int) -> Size:
    """The size, scaled down if it has more pixels than that."""
    scale = min(1.0, math.sqrt(area / (size[0] * size[1])))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


class Lazy(Samples):
    """Its 8-bit images come out with one size and one number of channels.

    `stream` says whether a trainer reads it batch by batch. By default it does past 1 GiB.
    """

    # Whether a sample is the same each time it is read.
    _is_fixed = True

    def __init__(self, count: int, size: int | Size | None, channels: int | None, stream: bool | None) -> None:
        self.classes, self.groups, self.void, self.stream = (), None, None, stream
        self.workers = default_workers()
        self._numbers = np.arange(count)
        self._labels: Array | None = None
        # For each of the source's labels, the one to give instead.
        self._new_labels: Array | None = None
        # The values in the whole set's masks, as far as they decide whether 255 is a class.
        self._mask_values: frozenset[int] = frozenset()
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

    def _changed(self, **attributes: Any) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), **attributes)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def labels(self) -> Array | None:
        return None if self._labels is None else relabelled(self._labels[self._numbers], self._new_labels, self.void)

    @property
    def _is_binary(self) -> bool:
        """Whether the masks are black and white, so that 255 is the second class and not void."""
        count = len(self.classes if self._new_labels is None else self._new_labels)
        return self._mask_values == {0, VOID} and count in (0, 2)

    def _with_mask_values(self, values: Array) -> Self:
        """The same samples, with the void label and, unless they are named, the classes that these values show."""
        if self.void is not None:
            known = self._changed(_mask_values=PLAIN_VOID)
        else:
            has_void = values.min() >= 0 and max(values.max(), len(self.classes)) <= VOID
            known = self._changed(_mask_values=frozenset(values.tolist()), void=VOID if has_void else None)
        return known._changed(
            classes=self.classes or classes_of(np.arange(2) if known._is_binary else values, known.void)
        )

    def with_labels(self) -> Self:
        """The same samples, with their labels and classes known, even if that takes reading every target."""
        return self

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

    def subset(self, samples: Selection) -> Self:
        groups = None if self.groups is None else self.groups[samples]
        return self._changed(_numbers=self._numbers[samples], groups=groups, _cache={})

    def resized(self, size: Size | None, channels: int | None = None) -> Self:
        """The same samples in another size; with None, in the size that suits a trainer."""
        return self._changed(_steps=size and Preprocess(size=size), _channels=channels or self._channels)

    def fitted_to(self, steps: Preprocess, like: Lazy | None = None) -> Self:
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
        if self._is_binary:
            target = np.where(target == VOID, np.uint8(1), target)
        return x, relabelled(target, self._new_labels, self.void)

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
        return f"{self._steps or Preprocess(size=self.size)} {self.channels} {self._is_binary}"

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
            self._cache[key] = Dataset(inputs, targets)
        loaded: Dataset = self._cache[key]
        return Dataset(loaded.inputs, loaded.targets, self.classes, self.groups, self.void)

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

    def with_classes(self, classes: Sequence[str], owner: str = TRAINING_DATA) -> Self:
        """The same samples, labelled by their class names' places in `classes`."""
        if (new := places_in(self, classes, owner)) is None:
            return self._changed(classes=max(list(classes), self.classes, key=len))
        mapping = new if self._new_labels is None else new[self._new_labels]
        return self._changed(classes=list(classes), _new_labels=mapping, _cache={})

    def read_like(self, *others: Lazy) -> Self:
        """The same samples, with 255 in a mask taken as the data set's other parts show it to be meant."""
        values = self._mask_values.union(*(other._mask_values for other in others))
        is_class = self.void == VOID and max(values, default=0) > VOID
        return self._changed(_mask_values=values, void=None if is_class else self.void)

    def __repr__(self) -> str:
        classes = f", {len(self.classes)} classes" if len(self.classes) else ""
        return f"{type(self).__name__}({len(self)} samples{classes})"


def alike[Part: Lazy](parts: Mapping[str, Part]) -> dict[str, Part]:
    """A data set's parts, all with the longest list of classes and one meaning for each label."""
    # Of equally long lists, the training part's sets the order.
    longest = parts[max(parts, key=lambda name: (len(parts[name].classes), name == "train"))].classes
    return {name: part.read_like(*parts.values()).with_classes(longest) for name, part in parts.items()}
