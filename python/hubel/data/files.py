"""Lists of image files, with a class or a mask for each."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hubel.data.lazy import PLAIN_VOID, Lazy
from hubel.data.samples import VOID, Array, Size, numbered_classes
from hubel.data.workers import in_chunks

if TYPE_CHECKING:
    from hubel.images import Colours


class Paths:
    """Paths below one folder, packed so that millions of them take little memory."""

    def __init__(self, folder: str | os.PathLike[str], paths: Iterable[str]) -> None:
        # Absolute, since the program may change its working folder.
        self._folder, self._bytes, self._ends = os.path.abspath(folder), bytearray(), array("q", [0])
        self._shown = os.fspath(folder)
        for path in paths:
            self._bytes += os.fsencode(path)
            self._ends.append(len(self._bytes))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def _inner(self, number: int) -> str:
        return os.fsdecode(bytes(self._bytes[self._ends[number] : self._ends[number + 1]]))

    def __getitem__(self, number: int) -> str:
        return os.path.join(self._folder, self._inner(number))

    def shown(self, number: int) -> str:
        return os.path.normpath(os.path.join(self._shown, self._inner(number)))


class ImageFiles(Lazy):
    """`targets` has each image's label, or the path of its mask. `other_masks` are those of the set's other parts."""

    def __init__(
        self,
        images: Paths,
        targets: Array | Paths,
        classes: Sequence[str] = (),
        colours: Colours | None = None,
        size: int | Size | None = None,
        channels: int | None = None,
        stream: bool | None = None,
        other_masks: Iterable[Paths] = (),
    ) -> None:
        from hubel.images import read_shape

        super().__init__(len(images), size, channels, stream)
        self._images, self._colours, self.classes = images, colours, list(classes)
        self._masks = targets if isinstance(targets, Paths) else None
        self._labels = None if isinstance(targets, Paths) else targets

        def shapes_of(numbers: Array) -> Array:
            return np.array([read_shape(images[number]) for number in numbers], np.int32)

        # Headers are parsed in Python, so more threads would only take turns.
        self._survey(np.concatenate(list(in_chunks(shapes_of, len(images), 0, "listing"))))
        if self._masks is not None:
            self._survey_masks(self._masks, other_masks)

    def _values_in(self, masks: Paths) -> frozenset[int]:
        def count(numbers: Array) -> Array:
            return sum((np.bincount(self._mask(masks, n).ravel(), minlength=256) for n in numbers), np.zeros(256))

        counts = sum(in_chunks(count, len(masks), self.workers, "reading masks"), np.zeros(256))
        return frozenset(np.flatnonzero(counts).tolist())

    def _survey_masks(self, masks: Paths, other_masks: Iterable[Paths]) -> None:
        values = own = self._values_in(masks)
        for others in other_masks:
            if VOID not in own or not values <= {0, VOID}:
                break
            values |= self._values_in(others)
        self._mask_values = PLAIN_VOID if self._colours else values
        top = 1 if self._is_binary else max(own - {VOID}, default=0)
        if self.classes and top >= len(self.classes):
            culprit = next(number for number in range(len(masks)) if top in self._mask(masks, number))
            raise ValueError(f"'{masks.shown(culprit)}' has the label {top}, but {len(self.classes)} classes are named")
        self.classes, self.void = self.classes or numbered_classes(top + 1), VOID

    def _mask(self, masks: Paths, number: int) -> Array:
        from hubel.images import decode_mask

        with open(masks[number], "rb") as file:
            return decode_mask(file, masks[number], self._colours)

    def _read(self, number: int) -> tuple[Array, Array]:
        from hubel.images import read_image, require_same_size

        image = read_image(self._images[number])
        if self._masks is None:
            return image, np.asarray(np.asarray(self._labels)[number])
        return image, require_same_size(self._mask(self._masks, number), image, self._masks[number])

    def _has_masks(self) -> bool:
        return self._masks is not None

    def name_of(self, index: int) -> str:
        return self._images.shown(int(self._numbers[index]))
