"""A user's data of any kind, in its parts."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from hubel._arrays import engine_array
from hubel.data.arrays import array_parts, dataset_parts
from hubel.data.dataset import Dataset
from hubel.data.folders import folder_parts
from hubel.data.lazy import Lazy, alike
from hubel.data.objects import Indexed, Rows, as_pair
from hubel.data.parts import Parts
from hubel.data.samples import Array, Samples
from hubel.data.streams import has_samples, is_array_pair
from hubel.data.tables import table_parts


def _taken_by(loader: Any) -> Array:
    """The indices of the samples that one of PyTorch's loaders can give, in order."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    if type(sampler).__name__ == "BatchSampler":
        sampler = sampler.sampler
    # These two may leave out other samples in each pass.
    if type(sampler).__name__ == "RandomSampler":
        return np.arange(len(sampler.data_source))
    if type(sampler).__name__ == "WeightedRandomSampler":
        return np.flatnonzero(engine_array(sampler.weights))
    first, second = (np.unique([index for item in sampler for index in np.ravel(item)]) for _ in range(2))
    if not np.array_equal(first, second):
        kind = type(sampler).__name__
        raise ValueError(f"the loader's {kind} takes other samples in each pass; give its data set or a Subset of it")
    return first.astype(np.int64)


def _samples_of(data: Any) -> Samples:
    # A loader's own batches could not be split or resumed.
    if hasattr(data, "batch_sampler") and has_samples(getattr(data, "dataset", None)):
        whole, taken = _samples_of(data.dataset), _taken_by(data)
        return whole if len(taken) == len(whole) else whole.subset(taken)
    if isinstance(data, Lazy | Dataset):
        return data
    if not is_array_pair(data) and has_samples(data):
        return Indexed(data)
    inputs, targets = zip(*map(as_pair, [data] if is_array_pair(data) else data), strict=True)
    pixels = [engine_array(x, keep_16_bits=True) for x in inputs]
    return Dataset(np.concatenate(pixels), np.concatenate([*map(engine_array, targets)]))


def _object_parts(source: Any, stream: bool | None) -> dict[str, Lazy]:
    several = isinstance(source, tuple) and len(source) in (2, 3) and not is_array_pair(source)
    names = ("train", "validation", "test") if several and len(source) == 3 else ("train", "test")
    given = dict(zip(names, map(_samples_of, source if several else [source]), strict=False))
    bare = {name: data for name, data in given.items() if isinstance(data, Dataset) and not data.classes}
    given |= dataset_parts(bare, "the data", stream) if bare else {}
    return alike(
        {name: (data if isinstance(data, Lazy) else Rows(data, stream)).with_labels() for name, data in given.items()}
    )


def _file_parts(source: str | os.PathLike[str], stream: bool | None) -> dict[str, Lazy]:
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder '{path}'")
    if path.suffix.lower() == ".npz" or (path.is_dir() and len(list(path.glob("[!.]*.npy"))) > 1):
        return dict(array_parts(path, stream))
    if path.is_dir():
        return dict(folder_parts(path, stream))
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise ValueError(f"'{path}' is neither a folder, a CSV table nor an .npz file")
    return dict(table_parts(path, stream=stream))


def find_parts(source: Any, stream: bool | None = None) -> dict[str, Lazy]:
    """The parts that the source itself has. If it has just one, that is "train"."""
    parts = _file_parts(source, stream) if isinstance(source, str | os.PathLike) else _object_parts(source, stream)
    types = {name: part.original(0)[0].dtype for name, part in parts.items() if len(part)}
    images, others = ([name for name in types if (types[name] == np.uint8) == wanted] for wanted in (True, False))
    if images and others:
        raise ValueError(
            f"the {images[0]} part has 8-bit images, but the {others[0]} part has {types[others[0]]} values, "
            "which would not be preprocessed alike; give all parts one type"
        )
    return parts


def open_data(source: Any, stream: bool | None = None) -> Parts[Lazy]:
    """A folder, a CSV table, NumPy's files or Python objects, as `train`, `validation` and `test`."""
    parts = find_parts(source, stream)
    if "train" not in parts:
        raise ValueError(f"'{source}' has no training part")
    if len(parts["train"].classes) < 2:
        raise ValueError("the data holds fewer than two classes; in masks, classes count from 0 and 255 is void")
    return Parts(parts)
