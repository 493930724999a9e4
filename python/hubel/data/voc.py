"""The segmentation task of PASCAL VOC2012 (Everingham et al.)."""

from __future__ import annotations

import io
from pathlib import PurePosixPath

from hubel.data.dataset import Dataset
from hubel.data.folders import Size, read_segmented
from hubel.data.sources import Folder, Source, find_file, read_members

VOC2012 = Source(
    "voc2012",
    "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/",
    {"VOCtrainval_11-May-2012.tar": "md5:6cd6e144f989b92b3379bac3b3de84fd"},
)
_CLASSES = ("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow")
_MORE_CLASSES = (
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
)
_LISTS = ["ImageSets/Segmentation/train.txt", "ImageSets/Segmentation/val.txt"]


def voc2012(root: Folder = None, download: bool = True, size: Size = (256, 256)) -> tuple[Dataset, Dataset]:
    """The training and the validation set: 1,464 and 1,449 images stretched to `size`, with masks of 21 classes.

    Void pixels have the label 255.
    """
    folder = VOC2012.folder(root)
    first = find_file(folder, ["VOC2012", "VOCdevkit/VOC2012"], _LISTS)

    def read(names: list[str]) -> dict[str, bytes]:
        if first:
            return {name: (first.parents[2] / name).read_bytes() for name in names}
        archive = VOC2012.fetch(folder, next(iter(VOC2012.checksums)), download)
        return read_members(archive, names, lambda path: "/".join(PurePosixPath(path).parts[2:]))

    def load(listing: bytes) -> Dataset:
        pairs = [
            (f"JPEGImages/{stem}.jpg", f"SegmentationClass/{stem}.png") for stem in listing.decode("utf-8-sig").split()
        ]
        files = read([name for pair in pairs for name in pair])
        return read_segmented(pairs, lambda name: io.BytesIO(files[name]), size, _CLASSES + _MORE_CLASSES)

    listings = read(_LISTS)
    return load(listings[_LISTS[0]]), load(listings[_LISTS[1]])
