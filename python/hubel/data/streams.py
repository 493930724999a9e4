"""Data of any kind, as the engine's trainer takes it."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack
from typing import Any

import numpy as np

from hubel import _core
from hubel._core import Preprocess, Tensor
from hubel.data.dataset import Dataset
from hubel.data.lazy import Lazy
from hubel.data.matching import places_in, relabelled
from hubel.data.objects import Indexed, Rows, as_pair
from hubel.data.samples import MOST_BYTES_IN_MEMORY, Array
from hubel.data.workers import ahead


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _is_numbers(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, int | float | np.number)


def is_array_pair(data: Any) -> bool:
    """Whether this is all inputs and all targets, rather than two samples, batches or data sets."""
    is_pair = isinstance(data, tuple | list) and len(data) == 2
    return is_pair and any(_is_array(part) or _is_numbers(part) for part in data)


def _is_batch(item: Any) -> bool:
    x, target = as_pair(item)
    shape, target_shape = (tuple(getattr(part, "shape", ())) for part in (x, target))
    is_rows = len(shape) == 2 and "uint8" not in str(x.dtype)
    return (len(shape) == 4 or is_rows) and shape[:1] == target_shape[:1]


def has_samples(data: Any) -> bool:
    """Whether indexing gives single samples."""
    if not hasattr(data, "__getitem__") or not isinstance(data, Sized) or isinstance(data, str | bytes | dict):
        return False
    try:
        return not len(data) or not _is_batch(data[0])  # type: ignore[index]
    except NotImplementedError:
        # As PyTorch's iterable data sets say.
        return False


class _Stream:
    """What `hubel::Stream` asks for."""

    size: int | None = None
    labels: Array | None = None
    fitted = False
    _batches: Generator[Any] | None = None

    def next(self) -> Any:
        return self._batches and next(self._batches, None)

    def close(self) -> None:
        if self._batches:
            self._batches.close()


class _SampleStream(_Stream):
    def __init__(self, data: Lazy) -> None:
        self._data, self.size, self.labels, self.fitted = data, len(data), data.labels, data.is_cropped
        # This also finds a broken file before the first step.
        self._identity = data.identity()

    def identity(self) -> str:
        return self._identity

    def begin(self, samples: Array, ends: Array) -> None:
        self.close()
        batches = (samples[start:end] for start, end in itertools.pairwise(np.append(0, ends)))
        self._batches = ahead(self._data.batch, batches, self._data.workers)


class _BatchStream(_Stream):
    def __init__(self, source: Iterable[Any]) -> None:
        self._source = source

    def identity(self) -> str:
        return f"{length_of(self._source) or 'some'} batches of a {type(self._source).__name__}"

    def begin(self, samples: Array, ends: Array) -> None:
        self.close()
        self._batches = _without_lone_last([*map(_core.tensor, as_pair(batch))] for batch in self._source)


def _without_lone_last(batches: Iterator[list[Tensor]]) -> Generator[list[Tensor]]:
    """A last batch of one sample joins the one before it, since batch norm cannot train on it."""
    held: list[list[Tensor]] = []
    for batch in batches:
        if not batch[1].shape:
            raise ValueError("an iterable must give batches, but this one gives single samples")
        held.append(batch)
        if len(held) > 2 or (len(held) == 2 and len(batch[0]) != 1):
            yield held.pop(0)
    shapes = [[part.shape[1:] for part in batch] for batch in held]
    if len(held) == 2 and len(held[0][0]) > 1 == len(held[1][0]) and shapes[0] == shapes[1]:
        held = [[_core.tensor(np.concatenate([a.numpy(), b.numpy()])) for a, b in zip(*held, strict=True)]]
    yield from held


def length_of(source: Any) -> int | None:
    try:
        return len(source)
    except TypeError:
        return None


def prepared(data: Any, steps: Preprocess, like: Lazy | None = None, classes: Sequence[str] = ()) -> Any:
    """A pair of arrays, a `Lazy` that is fitted to the steps, or an iterable of batches.

    Held-out data is read `like` the training data, and its labels follow the names in `classes`.
    """
    if is_array_pair(data) and isinstance(data[0], np.memmap):
        data = Dataset(data[0], np.asanyarray(data[1]))
    if isinstance(data, Dataset):
        if not isinstance(data.inputs, np.memmap) or data.inputs.nbytes <= MOST_BYTES_IN_MEMORY:
            return data.inputs, relabelled(data.targets, places_in(data, classes), data.void)
        data = Rows(data)
    if is_array_pair(data):
        return data
    if _is_array(data) or isinstance(data, str | bytes | dict) or not (isinstance(data, Iterable) or has_samples(data)):
        raise TypeError(
            f"expected a data set, an (inputs, targets) pair or an iterable of batches, got {type(data).__name__}"
        )
    if not isinstance(data, Lazy) and not has_samples(data):
        return data
    if not len(data):
        raise ValueError("the data set has no samples")
    lazy = data if isinstance(data, Lazy) else Indexed(data)
    if len(classes) and len(lazy.classes):
        lazy = lazy.with_classes(classes)
    return (lazy if like is None else lazy.read_like(like)).fitted_to(steps, like)


def engine_data(data: Any, stack: ExitStack) -> _core.Data:
    """For what `prepared` gave. The stack stops the readers."""
    if is_array_pair(data):
        return _core.Data(data[0], data[1], False)
    if isinstance(data, Lazy) and not data.streams():
        return _core.Data(data.load().inputs, data.load().targets, data.is_cropped)
    stream = _SampleStream(data) if isinstance(data, Lazy) else _BatchStream(data)
    stack.callback(stream.close)
    return _core.Data(_core.PythonStream(stream))
