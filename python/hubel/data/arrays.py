"""NumPy's files as data sets."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from hubel._arrays import is_16_bit
from hubel.data.dataset import Dataset
from hubel.data.lazy import alike
from hubel.data.objects import Rows
from hubel.data.parts import PART_NAMES
from hubel.data.samples import Array, has_channels_first

_ROLES = dict.fromkeys(("x", "images", "inputs", "data"), 0) | dict.fromkeys(("y", "labels", "targets", "masks"), 1)


def _hold_8_bit_pixels(parts: list[Array]) -> bool:
    is_in_range = min(x.min() for x in parts) >= 0 and 1 < max(x.max() for x in parts) <= 255
    return is_in_range and all((row % 1 == 0).all() for x in parts if x.dtype.kind == "f" for row in x)


def _as_inputs(parts: list[Array], where: str) -> list[Array]:
    """Images in any usual layout as (N, C, H, W), and 8-bit if the values of all parts allow it."""
    for x in parts:
        if x.ndim not in (3, 4) or not x.size or x.dtype.kind not in "fiu":
            raise ValueError(
                f"{where}: expected images of shape (N, H, W) or with channels, got {x.dtype} in {x.shape}"
            )
    if deep := [x for x in parts if is_16_bit(x)]:
        from hubel.images import from_16_bits

        # Scaled, as `predict` would scale them, these would all be black.
        if max(x.max() for x in deep) <= 255:
            raise ValueError(f"{where}: the 16-bit pixels are all below 256; for 8-bit ones, use astype(np.uint8)")
        parts = [from_16_bits(x) if is_16_bit(x) else x for x in parts]
    elif any(x.dtype != np.uint8 for x in parts) and _hold_8_bit_pixels(parts):
        parts = [x.astype(np.uint8, copy=False) for x in parts]
    return [
        x[:, None] if x.ndim == 3 else x if has_channels_first(x.shape[1:]) else x.transpose(0, 3, 1, 2) for x in parts
    ]


def _as_targets(parts: list[Array], where: str) -> tuple[list[Array], list[str]]:
    """Labels or masks of whole numbers, and the classes if the parts hold their names."""
    parts = [y.reshape(len(y)) if y.ndim == 2 and y.shape[1] == 1 else y for y in parts]
    for y in parts:
        if y.ndim not in (1, 3) or not y.size:
            raise ValueError(f"{where}: expected labels of shape (N,) or masks of shape (N, H, W), got {y.shape}")
    if any(y.dtype.kind in "US" for y in parts):
        names = np.unique(np.concatenate([np.unique(y).astype(str) for y in parts]))
        return [np.searchsorted(names, y.astype(str)) for y in parts], names.tolist()
    for y in parts:
        if y.dtype.kind not in "iub" and (wrong := y[~np.isfinite(y) | (y != np.floor(y))]).size:
            raise ValueError(f"{where}: labels must be whole numbers, got {wrong[0]}")
    return [y if y.ndim == 3 and y.dtype.kind in "iu" else y.astype(np.int64) for y in parts], []


def dataset_parts(parts: Mapping[str, Dataset], where: str, stream: bool | None) -> dict[str, Rows]:
    """Arrays of images and of labels as users have them, all with the same pixel depth and classes."""
    targets, classes = _as_targets([data.targets for data in parts.values()], where)
    inputs = _as_inputs([data.inputs for data in parts.values()], where)
    return {
        part: Rows(replace(data, inputs=x, targets=y, classes=classes), stream)
        for (part, data), x, y in zip(parts.items(), inputs, targets, strict=True)
    }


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
    parts = {part: Dataset(*np.atleast_1d(arrays[roles[0]], arrays[roles[1]])) for part, roles in found.items()}
    return alike({name: rows.with_labels() for name, rows in dataset_parts(parts, f"'{path}'", stream).items()})
