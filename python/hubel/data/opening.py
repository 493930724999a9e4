"""A user's data of any kind, in its parts."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from hubel._arrays import engine_array
from hubel.data.arrays import array_parts, dataset_parts
from hubel.data.dataset import Dataset
from hubel.data.folders import folder_parts
from hubel.data.lazy import Lazy
from hubel.data.objects import Indexed, Rows, as_pair
from hubel.data.parts import Parts
from hubel.data.streams import has_samples, is_array_pair
from hubel.data.tables import table_parts


def _from_object(data: Any, stream: bool | None) -> Lazy:
    # A loader's own batches could not be split or resumed.
    data = data.dataset if has_samples(getattr(data, "dataset", None)) else data
    if isinstance(data, Lazy):
        return data.with_labels() if isinstance(data, Indexed) else data
    if isinstance(data, Dataset) and data.classes:
        return Rows(data, stream)
    if not isinstance(data, Dataset) and not is_array_pair(data) and has_samples(data):
        return Indexed(data).with_labels()
    batches = [(data.inputs, data.targets)] if isinstance(data, Dataset) else [data] if is_array_pair(data) else data
    x, y = (np.concatenate([*map(engine_array, column)]) for column in zip(*map(as_pair, batches), strict=True))
    return dataset_parts({"train": (x, y)}, "the data", stream)["train"]


def find_parts(source: Any, stream: bool | None = None) -> dict[str, Lazy]:
    """The parts that the source itself has. If it has just one, that is "train"."""
    if not isinstance(source, str | os.PathLike):
        several = isinstance(source, tuple) and len(source) in (2, 3) and not is_array_pair(source)
        names = ("train", "validation", "test") if several and len(source) == 3 else ("train", "test")
        parts = {name: _from_object(data, stream) for name, data in zip(names, source if several else [source])}  # noqa: B905
        longest = max((part.classes for part in parts.values()), key=len)
        return {name: part.read_like(*parts.values()).with_classes(longest) for name, part in parts.items()}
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


def open_data(source: Any, stream: bool | None = None) -> Parts[Lazy]:
    """A folder, a CSV table, NumPy's files or Python objects, as `train`, `validation` and `test`."""
    parts = find_parts(source, stream)
    if "train" not in parts:
        raise ValueError(f"'{source}' has no training part")
    if len(parts["train"].classes) < 2:
        raise ValueError("the data holds fewer than two classes; in masks, classes count from 0 and 255 is void")
    return Parts(parts)
