"""NumPy's files as data sets."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hubel.data.dataset import Dataset
from hubel.data.objects import Rows
from hubel.data.parts import PART_NAMES
from hubel.data.samples import VOID, Array, classes_of

_ROLES = dict.fromkeys(("x", "images", "inputs", "data"), 0) | dict.fromkeys(("y", "labels", "targets", "masks"), 1)


def _as_inputs(parts: list[Array], where: str) -> list[Array]:
    """Images in any usual layout as (N, C, H, W), and 8-bit if the values of all parts allow it."""
    for x in parts:
        if x.ndim not in (3, 4) or not x.size or x.dtype.kind not in "fiu":
            raise ValueError(
                f"{where}: expected images of shape (N, H, W) or with channels, got {x.dtype} in {x.shape}"
            )
    if wide := [x for x in parts if x.dtype != np.uint8]:
        top = max(x.max() for x in parts)
        if top > 255 and all(x.dtype == np.uint16 for x in wide):
            from hubel.images import from_16_bits

            parts = [x if x.dtype == np.uint8 else from_16_bits(x) for x in parts]
        elif 1 < top <= 255 and all(x.min() >= 0 and all((row % 1 == 0).all() for row in x) for x in wide):
            parts = [x.astype(np.uint8, copy=False) for x in parts]
    return [x[:, None] if x.ndim == 3 else x.transpose(0, 3, 1, 2) if x.shape[3] < x.shape[1] else x for x in parts]


def dataset_parts(pairs: Mapping[str, tuple[Array, Array]], where: str, stream: bool | None) -> dict[str, Rows]:
    """Each part's (images, labels) as a data set, all with the same classes."""
    targets = {part: y.reshape(len(y)) if y.ndim == 2 and y.shape[1] == 1 else y for part, (_, y) in pairs.items()}
    for y in targets.values():
        if y.ndim not in (1, 3) or not y.size:
            raise ValueError(f"{where}: expected labels of shape (N,) or masks of shape (N, H, W), got {y.shape}")
    has_masks = next(iter(targets.values())).ndim == 3
    found = np.unique(np.concatenate([np.unique(row) for y in targets.values() for row in (y if has_masks else [y])]))
    void = None
    if found.dtype.kind in "US":
        classes = found.astype(str).tolist()
        targets = {part: np.searchsorted(found, y) for part, y in targets.items()}
    elif has_masks and found.tolist() == [0, VOID]:
        classes, targets = ["0", "1"], {part: y // VOID for part, y in targets.items()}
    else:
        classes, void = classes_of(found, has_masks)
    labels = {part: y if has_masks and y.dtype.kind in "iu" else y.astype(np.int64) for part, y in targets.items()}
    inputs = zip(pairs, _as_inputs([x for x, _ in pairs.values()], where), strict=True)
    return {part: Rows(Dataset(x, labels[part], classes, void=void), stream) for part, x in inputs}


def array_parts(path: Path, stream: bool | None = None) -> dict[str, Rows]:
    """The arrays in an .npz file or a folder of .npy files, with names such as x_train or val_labels."""
    try:
        if path.is_dir():
            arrays = {file.stem: np.load(file, mmap_mode="r") for file in sorted(path.glob("[!.]*.npy"))}
        else:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot read the arrays in '{path}': {error}") from error
    found: dict[str, dict[int, str]] = {}
    for name in arrays:
        words = name.lower().replace("-", "_").split("_")
        part = next((PART_NAMES[word] for word in words if word in PART_NAMES), "train")
        for role in {_ROLES[word] for word in words if word in _ROLES}:
            if (twin := found.setdefault(part, {}).setdefault(role, name)) != name:
                raise ValueError(f"'{path}' has both '{twin}' and '{name}'; keep one")
    if not found or any(len(roles) < 2 for roles in found.values()):
        raise ValueError(f"'{path}' needs pairs of arrays such as x_train and y_train, but has {', '.join(arrays)}")
    pairs = {part: (arrays[roles[0]], arrays[roles[1]]) for part, roles in found.items()}
    return dataset_parts(pairs, f"'{path}'", stream)
