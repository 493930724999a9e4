"""Small NORB (LeCun, Huang and Bottou, 2004): stereo pairs of toys."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hubel.data.dataset import Dataset
from hubel.data.sources import Folder, Source, find_file, read_unzipped

_TRAIN, _TEST = "smallnorb-5x46789x9x18x6x2x96x96-training", "smallnorb-5x01235x9x18x6x2x96x96-testing"
SMALL_NORB = Source(
    "smallnorb",
    "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/",
    {
        f"{_TRAIN}-dat.mat.gz": "sha256:5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
        f"{_TRAIN}-cat.mat.gz": "sha256:2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
        f"{_TRAIN}-info.mat.gz": "sha256:de7eb932ebe7a4ee16217fead60660d0eb3d23632c2f4d1c51f88c501c17bf32",
        f"{_TEST}-dat.mat.gz": "sha256:cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474",
        f"{_TEST}-cat.mat.gz": "sha256:ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff",
        f"{_TEST}-info.mat.gz": "sha256:16adf314226327ee006d1a44db8cfef52773c06c829951d5653a9f6f310248a2",
    },
)
_CLASSES = ("animal", "human", "airplane", "truck", "car")
_TYPES: dict[int, np.dtype[Any]] = {0x1E3D4C55: np.dtype("u1"), 0x1E3D4C54: np.dtype("<i4")}


def _read_matrix(path: Path, rank: int) -> NDArray[Any]:
    contents = read_unzipped(path)
    header = 8 + 4 * max(3, rank)
    magic, stored_rank, *sizes = (int.from_bytes(contents[at : at + 4], "little") for at in range(0, header, 4))
    shape = sizes[:rank]
    if (
        magic not in _TYPES
        or stored_rank != rank
        or len(contents) != header + math.prod(shape) * _TYPES[magic].itemsize
    ):
        raise ValueError(f"{path} is cut short, or is not a NORB matrix with {rank} axes")
    return np.frombuffer(contents, _TYPES[magic], offset=header).reshape(shape)


def small_norb(root: Folder = None, download: bool = True) -> tuple[Dataset, Dataset]:
    """The training and the test set: 24,300 pairs of 2 x 96 x 96 each, in 5 classes.

    `groups` says which of a class's toys each pair shows. The two sets share none, so hold out whole groups.
    """
    folder = SMALL_NORB.folder(root)

    def read(name: str, rank: int) -> NDArray[Any]:
        found = find_file(folder, [SMALL_NORB.name], [f"{name}.mat", f"{name}.mat.gz"])
        return _read_matrix(found or SMALL_NORB.fetch(folder, f"{name}.mat.gz", download), rank)

    train, test = (
        Dataset(
            read(f"{stem}-dat", 4), read(f"{stem}-cat", 1).astype(np.int64), _CLASSES, read(f"{stem}-info", 2)[:, 0]
        )
        for stem in (_TRAIN, _TEST)
    )
    return train, test
