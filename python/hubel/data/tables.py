"""CSV files: images with their labels, and classes with their colours."""

from __future__ import annotations

import csv
import io
import os
import re
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hubel.data.files import ImageFiles, Paths
from hubel.data.parts import PART_NAMES
from hubel.data.samples import VOID

if TYPE_CHECKING:
    from hubel.images import Colours

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_LABEL_HEADINGS = ("label", "labels", "class", "class_name", "category", "target", "mask", "mask_path")
_PART_HEADINGS = ("split", "part", "set", "subset")
_LONGEST_TABLE = 1 << 30

# Each row's line number and cells.
Rows = list[tuple[int, list[str]]]


def read_text(path: Path) -> str:
    if path.stat().st_size > _LONGEST_TABLE:
        raise ValueError(f"'{path}' is larger than 1 GiB, which is the limit for a table")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(f"'{path}' is not UTF-8 text; save it as that")
    return text


def _read_rows(path: Path) -> Rows:
    """The rows that are not blank, without spaces round their cells and without empty columns."""
    text = re.sub(r"^sep=.\n", "\n", read_text(path))
    # A separator is on every line, and a comma within a name only on some.
    lines = [line for line in re.sub(r'"[^"]*"', "x", text[:1_000_000]).split("\n")[:1000] if line.strip()]
    separator = max("\t;|,", key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise ValueError(f"'{path}', line {reader.line_num}: {error}") from None
    if not (rows := [(line, cells) for line, cells in rows if any(cells)]):
        raise ValueError(f"'{path}' is empty")
    used = sorted({column for _, cells in rows for column, cell in enumerate(cells) if cell})
    width = len(rows[0][1])
    if used[-1] >= width:
        line = next(line for line, cells in rows if any(cells[width:]))
        raise ValueError(
            f"'{path}', line {line}: more cells than in the first row; put quotes round a name with '{separator}'"
        )
    return [(line, [cells[column] if column < len(cells) else "" for column in used]) for line, cells in rows]


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _columns(path: Path, headings: list[str], first: list[str]) -> tuple[int, int, int | None]:
    """Those of the images, of the labels and, if there is one, of the parts."""
    named = [column for column, heading in enumerate(headings) if heading in _LABEL_HEADINGS]
    images = [column for column, cell in enumerate(first) if _is_image(cell) and column not in named]
    if not images:
        raise ValueError(
            f"'{path}' needs a column of image paths, such as photos/1.jpg, "
            f"below at most one row of headings; got {first}"
        )
    part = next((column for column, heading in enumerate(headings) if heading in _PART_HEADINGS), None)
    labels = named or [column for column in range(len(first)) if column not in (images[0], part)]
    if len(labels) != 1:
        raise ValueError(f"'{path}' has {len(labels)} columns that could hold the labels; head just one with 'label'")
    if len(others := [column for column in images if column != labels[0]]) > 1:
        raise ValueError(f"'{path}' has {len(others)} columns of image paths; keep one")
    return images[0], labels[0], part


def _class_name(cell: str, where: str) -> str:
    if re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", cell):
        raise ValueError(f"{where}: the label {cell} is fractional, but labels name classes")
    # Spreadsheets write whole numbers as 3.0 or 3,0.
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", unicodedata.normalize("NFC", cell))


def _sorted_classes(path: Path, names: set[str]) -> list[str]:
    seen: dict[str, str] = {}
    for name in sorted(names):
        if (
            twin := seen.setdefault(" ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split()), name)
        ) != name:
            raise ValueError(f"'{path}' has the labels '{twin}' and '{name}'; spell one class one way")
    return sorted(sorted(names), key=int) if all(re.fullmatch(r"-?\d{1,18}", name) for name in names) else sorted(names)


def table_parts(table: str | os.PathLike[str], stream: bool | None = None) -> dict[str, ImageFiles]:
    """The images that a CSV file lists, by the parts that its column `split` names, or else all as "train"."""
    path = Path(table).expanduser()
    rows = _read_rows(path)
    has_headings = len(rows) > 1 and not any(map(_is_image, rows[0][1]))
    headings = [cell.lower() for cell in rows.pop(0)[1]] if has_headings else []
    image_column, label_column, part_column = _columns(path, headings, rows[0][1])
    has_masks = _is_image(rows[0][1][label_column])

    def existing(cell: str, where: str) -> str:
        # The table may come from Windows or macOS.
        for name in (cell, *(unicodedata.normalize(form, cell.replace("\\", "/")) for form in ("NFC", "NFD"))):
            if os.path.isfile(os.path.join(path.parent, name)):
                return os.path.normpath(name)
        raise ValueError(f"{where}: there is no file '{cell}'; paths start from the table's folder")

    entries: dict[str, tuple[str, str]] = {}
    for line, cells in rows:
        where, label = f"'{path}', line {line}", cells[label_column]
        if not label or not cells[image_column]:
            raise ValueError(f"{where}: the {'path' if label else 'label'} is empty")
        part = "train" if part_column is None else PART_NAMES.get(cells[part_column].lower())
        if part is None:
            raise ValueError(f"{where}: the split must be train, val or test")
        entry = existing(label, where) if has_masks else _class_name(label, where), part
        if entries.setdefault(existing(cells[image_column], where), entry) != entry:
            raise ValueError(f"{where}: '{cells[image_column]}' is listed before, with another label or split")
    images = sorted(entries)
    targets, parts = zip(*map(entries.__getitem__, images), strict=True)
    if has_masks:
        names, colours = read_class_table(named) if (named := path.with_name("classes.csv")).is_file() else ([], None)
        whole = ImageFiles(Paths(path.parent, images), Paths(path.parent, targets), names, colours, stream=stream)
    else:
        places = {name: place for place, name in enumerate(_sorted_classes(path, set(targets)))}
        labels = np.array([places[name] for name in targets])
        whole = ImageFiles(Paths(path.parent, images), labels, list(places), stream=stream)
    return {part: whole.subset(np.array(parts) == part) for part in sorted(set(parts))}


def _heads_classes(cells: list[str]) -> bool:
    """Whether the first row of a table of classes holds headings."""
    first, *levels = (re.sub(r"[\s_-]", "", cell.lower()) for cell in cells)
    if any(level.isdigit() for level in levels):
        return False
    is_heading = re.fullmatch(r"(class|label|category)?names?|class(es)?|(class)?labels?|categor(y|ies)", first)
    return bool(is_heading) or [level[:1] for level in levels] == ["r", "g", "b"]


def read_class_table(path: Path) -> tuple[list[str], Colours | None]:
    """The classes of masks from rows of `name`, or of `name, red, green, blue`, where "void" does not count."""
    rows = _read_rows(path)
    rows = rows[1:] if _heads_classes(rows[0][1]) else rows
    if all(len(cells) == 1 for _, cells in rows):
        return [cells[0] for _, cells in rows], None
    names: list[str] = []
    colours: dict[tuple[int, ...], int] = {}
    for line, (name, *levels) in rows:
        if len(levels) != 3 or not all(re.fullmatch(r"\d{1,3}", level) and int(level) < 256 for level in levels):
            raise ValueError(f"'{path}', line {line}: expected a name, then red, green and blue from 0 to 255")
        names += [] if name.lower() == "void" or name in names else [name]
        label = VOID if name.lower() == "void" else names.index(name)
        if colours.setdefault(tuple(map(int, levels)), label) != label or len(names) > VOID:
            raise ValueError(f"'{path}', line {line}: each of at most 255 classes needs a colour of its own")
    return names, colours
