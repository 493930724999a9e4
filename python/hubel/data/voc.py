"""The segmentation task of PASCAL VOC2012 (Everingham et al.)."""

import io
from pathlib import PurePosixPath

import numpy as np

from hubel._core import Preprocess
from hubel.data.dataset import Dataset
from hubel.data.samples import VOID, Size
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
    from hubel.images import decode_image, decode_mask, require_same_size, resize_mask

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
        images, masks = [], []
        for image_name, mask_name in pairs:
            image = decode_image(io.BytesIO(files[image_name]), image_name)
            mask = require_same_size(decode_mask(io.BytesIO(files[mask_name]), mask_name), image, mask_name)
            images.append(Preprocess(size=size).fit(np.ascontiguousarray(image), 3))
            masks.append(resize_mask(mask, size))
        return Dataset(np.stack(images).transpose(0, 3, 1, 2), np.stack(masks), _CLASSES + _MORE_CLASSES, void=VOID)

    listings = read(_LISTS)
    return load(listings[_LISTS[0]]), load(listings[_LISTS[1]])
