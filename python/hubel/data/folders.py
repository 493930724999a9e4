"""A user's own folders: one for each class, or images with masks."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hubel.data.dataset import Dataset
from hubel.data.files import ImageFiles, Paths
from hubel.data.lazy import alike
from hubel.data.parts import PART_NAMES, Parts
from hubel.data.samples import Size
from hubel.data.tables import IMAGE_SUFFIXES, read_class_table


def _visible(folder: str | Path) -> tuple[list[str], set[str]]:
    """The names in a folder, in order and without the clutter of file managers; and which are folders."""
    names, folders = [], set()
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name not in ("__MACOSX", "@eaDir"):
                names.append(entry.name)
                if entry.is_dir():
                    folders.add(entry.name)
    return sorted(names), folders


def images_in(folder: str | Path, inner: str = "") -> Iterator[str]:
    """The image files at any depth below `folder / inner`, in order, by their paths within `folder`."""
    names, folders = _visible(os.path.join(folder, inner))
    for name in names:
        if name in folders:
            yield from images_in(folder, os.path.join(inner, name))
        elif name.lower().endswith(IMAGE_SUFFIXES):
            yield os.path.join(inner, name)


def _name(text: str) -> str:
    """macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", text)


def _class_folders(folder: Path) -> list[str]:
    return sorted((name for name in _visible(folder)[1] if any(images_in(folder, name))), key=_name)


def _subfolder(folder: Path, name: str) -> Path | None:
    return next((folder / found for found in sorted(_visible(folder)[1]) if found.lower() == name), None)


def _parts_in(folder: Path) -> dict[str, Path]:
    """Its subfolders for training, validation and testing, if it is laid out that way."""
    names = sorted(_visible(folder)[1])
    parts = {PART_NAMES[name.lower()]: folder / name for name in reversed(names) if name.lower() in PART_NAMES}
    # "train" alone among others is a class.
    return parts if "train" in parts and (len(parts) > 1 or len(_class_folders(folder)) == 1) else {}


def _masks_for(folder: Path) -> tuple[Path, Path] | None:
    """The folders of images and of masks, if this one holds both or is a part within `images`."""
    if (masks := _subfolder(folder, "masks")) and (images := _subfolder(folder, "images")):
        return images, masks
    above = folder.absolute().parent
    if above.name.lower() == "images" and (masks := _subfolder(above.parent, "masks")):
        return (folder, masks / folder.name) if (masks / folder.name).is_dir() else None
    return None


def _labelled_parts(folder: Path) -> dict[str, Path]:
    pair = _masks_for(folder)
    parts = _parts_in(pair[0] if pair else folder) or {"train": folder}
    # A test folder often holds just images.
    return {part: path for part, path in parts.items() if part != "test" or _masks_for(path) or _class_folders(path)}


def has_labelled_images(folder: Path) -> bool:
    return bool(_class_folders(folder))


def _mask_pairs(images: Path, masks: Path) -> tuple[Paths, Paths]:
    def by_stem(folder: Path) -> dict[str, str]:
        found: dict[str, str] = {}
        for path in images_in(folder):
            if (twin := found.setdefault(_name(os.path.splitext(path)[0]), path)) != path:
                raise ValueError(f"'{folder / twin}' and '{folder / path}' differ only in their suffix; keep one")
        return found

    found_images, found_masks = by_stem(images), by_stem(masks)
    if not found_images:
        raise ValueError(f"'{images}' has no images")
    if lonely := [path for stem, path in found_images.items() if stem not in found_masks]:
        raise ValueError(f"'{images / lonely[0]}' has no mask in '{masks}'")
    return Paths(images, found_images.values()), Paths(masks, (found_masks[stem] for stem in found_images))


def _siblings(folder: Path) -> dict[str, Path]:
    """All parts of the data set, if this folder is one."""
    return _parts_in(folder.absolute().parent) if folder.name.lower() in PART_NAMES else {}


def _masks_beside(folder: Path) -> Iterator[Paths]:
    for other in _siblings(folder).values():
        if other.name != folder.name and (pair := _masks_for(other)):
            yield _mask_pairs(*pair)[1]


def _class_table_for(masks: Path) -> Path | None:
    folder = masks.absolute().parent
    is_part = masks.name.lower() in PART_NAMES or folder.name.lower() in PART_NAMES
    tables = [folder / "classes.csv", *([folder.parent / "classes.csv"] if is_part else [])]
    return next((table for table in tables if table.is_file()), None)


class ImageFolder(ImageFiles):
    """The images in a folder with a subfolder for each class, or with `images` and `masks`.

    If these lie in `train` and `val` or `test`, this is the training part; pass a subfolder for another.
    Images are stretched to `size`, and made grey or colour by `channels`. `classes` fixes the labels' order.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        size: int | Size | None = None,
        *,
        channels: int | None = None,
        classes: Sequence[str] | None = None,
        stream: bool | None = None,
    ) -> None:
        folder = _labelled_parts(Path(path).expanduser())["train"]
        settings: dict[str, Any] = {"size": size, "channels": channels, "stream": stream}
        if pair := _masks_for(folder):
            table = _class_table_for(pair[1])
            names, colours = read_class_table(table) if table else ([], None)
            others = _masks_beside(folder)
            super().__init__(*_mask_pairs(*pair), classes or names, colours, **settings, other_masks=others)
            return
        if not (own := _class_folders(folder)):
            raise ValueError(
                f"expected a folder of images for each class, or 'images' and 'masks', in '{folder}'; "
                "for a table of labels, give the CSV file itself"
            )
        # Labels follow names, so that a part may lack a class.
        siblings = _siblings(folder)
        known = classes or [*dict.fromkeys(map(_name, _class_folders(siblings["train"]) if siblings else own))]
        places = {name: place for place, name in enumerate(known)}
        if unknown := [name for name in own if _name(name) not in places]:
            raise ValueError(f"'{folder}' has the class '{unknown[0]}', which the training data lacks")
        counts = [0] * len(own)

        def listed() -> Iterator[str]:
            for place, name in enumerate(own):
                for image in images_in(folder, name):
                    counts[place] += 1
                    yield image

        images = Paths(folder, listed())
        super().__init__(images, np.repeat([places[_name(name)] for name in own], counts), known, **settings)


def folder_parts(root: str | os.PathLike[str], stream: bool | None = None) -> dict[str, ImageFiles]:
    paths = _labelled_parts(Path(root).expanduser())
    return alike({part: ImageFolder(path, stream=stream) for part, path in paths.items()})


def load_folder(root: str | os.PathLike[str], size: Size | None = None) -> tuple[Dataset, Dataset]:
    """An `ImageFolder` in memory, as the training part and `val`, `test`, or else a fixed fifth."""
    parts = Parts(folder_parts(root))
    both = parts.train, parts.validation or parts.test
    channels = max(part.channels for part in both)
    train, held_out = (part.resized(size or parts.train.size, channels).load() for part in both)
    return train, held_out
