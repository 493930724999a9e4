"""Python objects and large arrays as data sets."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from hubel._arrays import engine_array
from hubel.data.dataset import Dataset
from hubel.data.lazy import Lazy
from hubel.data.samples import Array, Size, classes_of, is_image

_PROBES = 32


def as_pair(item: Any) -> tuple[Any, Any]:
    """A sample or a batch as its input and its target."""
    if isinstance(item, Mapping):
        inputs = [item[key] for key in ("image", "img", "input", "inputs", "pixel_values", "x") if key in item]
        targets = [item[key] for key in ("label", "labels", "mask", "target", "targets", "y") if key in item]
        if len(inputs) != 1 or len(targets) != 1:
            raise TypeError(f"expected one key such as 'image' and one such as 'label', got {list(item)}")
        return inputs[0], targets[0]
    if not isinstance(item, tuple | list) or len(item) != 2:
        kind = f"{len(item)} values" if isinstance(item, tuple | list) else type(item).__name__
        raise TypeError(f"expected an (input, target) pair, got {kind}")
    return item[0], item[1]


class Indexed(Lazy):
    """Any object with `__len__` and `__getitem__` that gives (input, target) pairs, such as PyTorch's data sets.

    An input is a path, a Pillow image or an array. It is read anew in each epoch, ahead of the training, by
    `workers` threads; with 0, by the trainer's own.
    """

    _is_fixed = False

    def __init__(
        self, source: Any, size: int | Size | None = None, channels: int | None = None, workers: int = 1
    ) -> None:
        super().__init__(len(source), size, channels, None)
        self._source, self.workers = source, workers
        self.classes = [str(name) for name in getattr(source, "classes", ())]
        probes = [self._read(number) for number in range(0, len(self), -(-len(self) // _PROBES) or 1)]
        if shapes := [x.shape for x, _ in probes if is_image(x)]:
            self._survey(np.array(shapes))
        # Inputs and masks may be changed at random as they are read, so only plain labels identify the data.
        self._checksum = zlib.crc32(b"".join(target.tobytes() for _, target in probes if target.ndim == 0))

    def _read(self, number: int) -> tuple[Array, Array]:
        from PIL import Image

        from hubel import images

        x, target = as_pair(self._source[number])
        if isinstance(x, str | os.PathLike | Image.Image):
            (x,) = images.as_arrays(x, 0)
        elif (x := engine_array(x)).dtype == np.uint8 and x.ndim in (2, 3):
            (x,) = images.as_arrays(x, len(x) if x.ndim == 3 and x.shape[0] < x.shape[2] else x.shape[-1])
        return x, images.mask_labels(target) if isinstance(target, Image.Image) else engine_array(target)

    def identity(self) -> str:
        checksum = zlib.crc32(self._numbers.tobytes(), self._checksum)
        return f"{len(self)} samples of a {type(self._source).__name__}, with label checksum {checksum}"

    def with_labels(self) -> Indexed:
        """Reads every target, to learn the labels and, unless the source names them, the classes."""
        from hubel.progress import counted

        targets = (self._read(number)[1] for number in range(len(self._source)))
        if self._has_masks():
            found = np.unique(np.concatenate([np.unique(t) for t in counted(targets, len(self._source), "reading")]))
            names, void = classes_of(found, masks=True)
            return self._changed(classes=self.classes or names, void=void)
        labels = np.array(list(counted(targets, len(self._source), "reading")))
        return self._changed(classes=self.classes or classes_of(labels)[0], _labels=labels.reshape(-1))


class Rows(Lazy):
    """A data set of arrays that may be mapped from files, and so is never copied whole unless it is small."""

    def __init__(self, data: Dataset, stream: bool | None = None) -> None:
        super().__init__(len(data), None, None, stream)
        self._data, self._labels, self.classes, self.void = data, data.labels, data.classes, data.void
        if len(data) and is_image(first := data.original(0)[0]):
            self._survey(np.array([first.shape]))

    def _read(self, number: int) -> tuple[Array, Array]:
        return self._data.original(number)
