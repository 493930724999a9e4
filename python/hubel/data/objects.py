"""Python objects and large arrays as data sets."""

import os
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hubel._arrays import engine_array, is_16_bit
from hubel.data.dataset import Dataset
from hubel.data.lazy import Lazy
from hubel.data.samples import Array, Samples, Size, classes_of, has_channels_first, is_image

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


def _class_names(source: Any) -> list[str]:
    # PyTorch's Subset leaves them with the whole set.
    while not hasattr(source, "classes") and hasattr(source, "indices") and hasattr(source, "dataset"):
        source = source.dataset
    return [str(name) for name in getattr(source, "classes", ())]


def _values_in(masks: Iterable[Array]) -> Array:
    return np.unique(np.concatenate([np.unique(mask) for mask in masks]))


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
        self.classes = _class_names(source)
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
        elif ((x := engine_array(x, keep_16_bits=True)).dtype == np.uint8 or is_16_bit(x)) and x.ndim in (2, 3):
            x = x[..., None] if x.ndim == 2 else x.transpose(1, 2, 0) if has_channels_first(x.shape) else x
            x = np.ascontiguousarray(images.from_16_bits(x) if is_16_bit(x) else x)
        return x, images.mask_labels(target) if isinstance(target, Image.Image) else engine_array(target)

    def identity(self) -> str:
        checksum = zlib.crc32(self._numbers.tobytes(), self._checksum)
        return f"{len(self)} samples of a {type(self._source).__name__}, with label checksum {checksum}"

    def with_labels(self) -> Indexed:
        from hubel.progress import counted

        if self._labels is not None or self._mask_values:
            return self
        count = len(self._source)
        targets = counted((self._read(number)[1] for number in range(count)), count, "reading")
        if self._has_masks():
            return self._with_mask_values(_values_in(targets))
        labels = np.array(list(targets))
        return self._changed(classes=self.classes or classes_of(labels), _labels=labels.reshape(-1))


class Rows(Lazy):
    """A data set of arrays that may be mapped from files, and so is never copied whole unless it is small."""

    def __init__(self, data: Samples, stream: bool | None = None) -> None:
        super().__init__(len(data), None, None, stream)
        self._data, self._labels = data, data.labels
        self.classes, self.groups, self.void = data.classes, data.groups, data.void
        if len(data) and is_image(first := data.original(0)[0]):
            self._survey(np.array([first.shape]))

    def _read(self, number: int) -> tuple[Array, Array]:
        return self._data.original(number)

    def name_of(self, index: int) -> str:
        return self._data.name_of(int(self._numbers[index]))

    def with_labels(self) -> Rows:
        if self._labels is not None:
            return self._changed(classes=self.classes or classes_of(self._labels, self.void))
        if self._mask_values or not isinstance(self._data, Dataset) or self._data.targets.ndim != 3:
            return self
        return self._with_mask_values(_values_in(self._data.targets))
