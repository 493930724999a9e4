"""hubel predict"""

import csv
import enum
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer import Argument, Option

import hubel as hb
from hubel.assessment import is_segmenter
from hubel.cli.hardware import Device, Threads, use_hardware
from hubel.cli.output import save_new
from hubel.cli.sources import Source, open_model
from hubel.data.folders import images_in
from hubel.data.workers import ahead, default_workers
from hubel.progress import counted
from hubel.text import printable, spreadsheet_text


class Format(enum.StrEnum):
    text = "text"
    json = "json"
    csv = "csv"


def predict(
    model: Source,
    images: Annotated[list[Path], Argument(help="Image files, and folders of them.")],
    top: Annotated[int, Option(min=1, help="How many classes to show for each image.")] = 1,
    form: Annotated[Format, Option("--format", help="json gives one object on each line.")] = Format.text,
    masks: Annotated[Path | None, Option(help="A folder for a segmenter's masks, as PNG files.")] = None,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Label images with a saved model."""
    use_hardware(threads, device)
    loaded = open_model(model)
    if masks is not None and not is_segmenter(loaded):
        raise ValueError(f"--masks needs a segmenter, but '{model}' gives one result for each image")
    files, names = list(_files(images)), loaded.classes
    out, failed = sys.stdout, False
    table = csv.writer(out, lineterminator="\n")
    if form is Format.csv:
        table.writerow(["path", "label", "class", "share", *(["mask"] if masks else [])])
    predictions = _predictions(loaded, [path for path, _ in files])
    # Lines on the same terminal show the progress by themselves.
    shown = predictions if out.isatty() else counted(predictions, len(files), "predicting")
    for (path, inner), prediction in zip(files, shown, strict=True):
        if isinstance(prediction, str):
            print(f"hubel: {printable(prediction)}", file=sys.stderr)
            failed = True
            continue
        best = [(n, names[n] if n < len(names) else str(n), share) for n, share in _likeliest(prediction, top)]
        saved = {"mask": _save_mask(prediction, masks / inner)} if masks else {}
        if form is Format.json:
            classes = [{"label": n, "class": name, "share": share} for n, name, share in best]
            print(json.dumps({"path": str(path), "classes": classes} | saved), file=out)
        elif form is Format.csv:
            file, *mask = map(spreadsheet_text, [str(path), *saved.values()])
            table.writerows([file, n, spreadsheet_text(name), share, *mask] for n, name, share in best)
        else:
            found = ", ".join(f"{name} {share:.1%}" for _, name, share in best)
            print(printable(f"{path}: {found}{'' if prediction.mask is None else ' of the pixels'}"), file=out)
    if failed:
        raise typer.Exit(1)


def _predictions(model: hb.Model, paths: list[Path]) -> Iterator[hb.Prediction | str]:
    """For each image its prediction, or what is wrong with it."""
    from hubel.images import Pixels, read_image

    def read(path: Path) -> Pixels | str:
        try:
            return read_image(path)
        except (ValueError, OSError) as error:
            return str(error)

    for path, image in zip(paths, ahead(read, paths, default_workers() if len(paths) > 1 else 0), strict=True):
        try:
            found = image if isinstance(image, str) else model.predict(image)[0]
        except ValueError as error:
            found = f"'{path}': {error}"
        is_number = isinstance(found, str) or np.isfinite(found.probabilities).all()
        yield found if is_number else f"the model's result for '{path}' is not a number"


def _files(given: list[Path]) -> Iterator[tuple[Path, Path]]:
    """Each image, with its path inside the folder that was given."""
    for path in given:
        if not path.is_dir():
            yield path, Path(path.name)
        elif found := list(images_in(path)):
            yield from ((path / file, Path(file)) for file in found)
        else:
            raise ValueError(f"'{path}' has no images")


def _likeliest(prediction: hb.Prediction, count: int) -> list[tuple[int, float]]:
    """Labels with their probabilities, or with their shares of a mask."""
    mask = prediction.mask
    shares = prediction.probabilities if mask is None else np.bincount(mask.ravel()) / mask.size
    return [(int(n), round(float(shares[n]), 6)) for n in np.argsort(-shares, kind="stable")[:count]]


def _save_mask(prediction: hb.Prediction, wanted: Path) -> str:
    from hubel.images import mask_image

    assert prediction.mask is not None
    wanted.parent.mkdir(parents=True, exist_ok=True)
    mask_image(prediction.mask).save(contents := io.BytesIO(), "png")
    return str(save_new(wanted.with_suffix(".png"), contents.getvalue()))
