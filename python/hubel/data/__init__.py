"""Data sets. The loader of a public one gives (train, test), from a folder or by a checksummed download."""

from hubel.data.cifar import cifar10, cifar100
from hubel.data.dataset import Dataset
from hubel.data.folders import ImageFolder, load_folder
from hubel.data.idx import fashion_mnist, fashion_sample, mnist
from hubel.data.norb import small_norb
from hubel.data.objects import Indexed
from hubel.data.opening import open_data
from hubel.data.samples import Samples
from hubel.data.voc import voc2012

__all__ = [
    "Dataset",
    "ImageFolder",
    "Indexed",
    "Samples",
    "cifar10",
    "cifar100",
    "fashion_mnist",
    "fashion_sample",
    "load_folder",
    "mnist",
    "open_data",
    "small_norb",
    "voc2012",
]
