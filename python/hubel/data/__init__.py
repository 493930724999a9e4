"""Data sets. Each loader gives (train, test), from a folder or by a checksummed download."""

from hubel.data.cifar import cifar10, cifar100
from hubel.data.dataset import Dataset
from hubel.data.idx import fashion_mnist, fashion_sample, mnist

__all__ = ["Dataset", "cifar10", "cifar100", "fashion_mnist", "fashion_sample", "mnist"]
