"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Zalando Research), in the IDX format."""

import math
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hubel.data.dataset import Dataset
from hubel.data.sources import Folder, Source, find_file, read_unzipped

MNIST = Source(
    "mnist",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    {
        "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
    },
)
FASHION_MNIST = Source(
    "fashion-mnist",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    {
        "train-images-idx3-ubyte.gz": "sha256:3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "train-labels-idx1-ubyte.gz": "sha256:a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "t10k-images-idx3-ubyte.gz": "sha256:346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "t10k-labels-idx1-ubyte.gz": "sha256:67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    },
)
FASHION_CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


def _read_idx(path: Path, rank: int) -> NDArray[np.uint8]:
    contents = read_unzipped(path)
    header = 4 + 4 * rank
    shape = [int.from_bytes(contents[at : at + 4], "big") for at in range(4, header, 4)]
    if contents[:4] != bytes([0, 0, 8, rank]) or len(contents) != header + math.prod(shape):
        raise ValueError(f"{path} is cut short, or is not an IDX file of bytes with {rank} axes")
    return np.frombuffer(contents, np.uint8, offset=header).reshape(shape).copy()


def _load(
    source: Source, root: Folder, download: bool, subfolder: str, classes: Sequence[str]
) -> tuple[Dataset, Dataset]:
    folder = source.folder(root)

    def read(stem: str, rank: int) -> NDArray[np.uint8]:
        name = f"{stem}-idx{rank}-ubyte"
        found = find_file(folder, [source.name, f"{subfolder}/raw"], [f"{name}.gz", name, f"{stem}.idx{rank}-ubyte"])
        return _read_idx(found or source.fetch(folder, f"{name}.gz", download), rank)

    train, test = (
        Dataset(read(f"{part}-images", 3)[:, None], read(f"{part}-labels", 1).astype(np.int64), classes)
        for part in ("train", "t10k")
    )
    return train, test


def mnist(root: Folder = None, download: bool = True) -> tuple[Dataset, Dataset]:
    """The training and the test set: 60,000 and 10,000 grey digits of 28 x 28."""
    return _load(MNIST, root, download, "MNIST", tuple("0123456789"))


def fashion_mnist(root: Folder = None, download: bool = True) -> tuple[Dataset, Dataset]:
    """The training and the test set: 60,000 and 10,000 grey images of 28 x 28, in 10 classes of clothing."""
    return _load(FASHION_MNIST, root, download, "FashionMNIST", FASHION_CLASSES)


def fashion_sample() -> tuple[Dataset, Dataset]:
    """The first 580 training and 150 test images of each Fashion-MNIST class. They come with Hubel."""
    from PIL import Image

    def read(name: str) -> Dataset:
        # A lossless sheet of tiles, with a column for each class.
        with (resources.files("hubel.data") / "fashion-sample" / name).open("rb") as file:
            sheet = np.asarray(Image.open(file).convert("L"))
        images = sheet.reshape(-1, 28, sheet.shape[1] // 28, 28).transpose(0, 2, 1, 3).reshape(-1, 1, 28, 28)
        return Dataset(images, np.arange(len(images)) % 10, FASHION_CLASSES)

    return read("train.webp"), read("test.webp")
