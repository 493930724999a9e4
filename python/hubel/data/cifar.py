"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), in their binary version."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hubel.data.dataset import Dataset
from hubel.data.sources import Folder, Source, find_file, read_members

_ADDRESS = "https://www.cs.toronto.edu/~kriz/"
CIFAR10 = Source(
    "cifar10",
    _ADDRESS,
    {"cifar-10-binary.tar.gz": "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
)
CIFAR100 = Source(
    "cifar100",
    _ADDRESS,
    {"cifar-100-binary.tar.gz": "sha256:58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"},
)
_PIXELS = 3 * 32 * 32


def _read_files(source: Source, root: Folder, download: bool, subfolder: str, names: Sequence[str]) -> dict[str, bytes]:
    """The named files, unpacked or from the published archive."""
    folder = source.folder(root)
    if first := find_file(folder, [subfolder], names):
        return {name: (first.parent / name).read_bytes() for name in names}
    archive = source.fetch(folder, next(iter(source.checksums)), download)
    return read_members(archive, names, lambda path: Path(path).name)


def _parse(files: dict[str, bytes], names: Sequence[str], label_bytes: int, classes: list[str]) -> Dataset:
    parts = []
    for name in names:
        if not files[name] or len(files[name]) % (label_bytes + _PIXELS):
            raise ValueError(f"{name} is cut short, or is not CIFAR's binary version: it has {len(files[name])} bytes")
        parts.append(np.frombuffer(files[name], np.uint8).reshape(-1, label_bytes + _PIXELS))
        if (top := parts[-1][:, label_bytes - 1].max()) >= len(classes):
            raise ValueError(f"{name} has the label {top}, but there are {len(classes)} class names")
    records = np.concatenate(parts)
    return Dataset(
        records[:, label_bytes:].reshape(-1, 3, 32, 32), records[:, label_bytes - 1].astype(np.int64), classes
    )


def _load(
    source: Source,
    root: Folder,
    download: bool,
    subfolder: str,
    train: Sequence[str],
    test: str,
    names: str,
    label_bytes: int,
) -> tuple[Dataset, Dataset]:
    files = _read_files(source, root, download, subfolder, [*train, test, names])
    classes = files[names].decode("utf-8-sig").split()
    return _parse(files, train, label_bytes, classes), _parse(files, [test], label_bytes, classes)


def cifar10(root: Folder = None, download: bool = True) -> tuple[Dataset, Dataset]:
    """The training and the test set: 50,000 and 10,000 colour images of 32 x 32, in 10 classes."""
    train = [f"data_batch_{number}.bin" for number in range(1, 6)]
    return _load(CIFAR10, root, download, "cifar-10-batches-bin", train, "test_batch.bin", "batches.meta.txt", 1)


def cifar100(root: Folder = None, download: bool = True) -> tuple[Dataset, Dataset]:
    """The training and the test set: 50,000 and 10,000 colour images of 32 x 32, in 100 classes."""
    return _load(CIFAR100, root, download, "cifar-100-binary", ["train.bin"], "test.bin", "fine_label_names.txt", 2)
