"""The options that the training commands share."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hubel.cli.sources import PRETRAINED
from hubel.experiments import Recipe
from hubel.experiments.catalogue import SETS
from hubel.models import MODELS

_BY_DATA = "by the data set"
Data = Annotated[
    str,
    Argument(help=f"One of {', '.join(SETS)}, or your own: a folder, a CSV table, an .npz file or module:function."),
]
DataDir = Annotated[Path | None, Option(help="Where a named data set's files are, or will be downloaded to.")]
ImageSize = Annotated[str | None, Option(help="Stretch your images to SIDE or HEIGHTxWIDTH.", show_default=_BY_DATA)]
ModelName = Annotated[
    str | None,
    Option(
        help=f"One of {', '.join(MODELS | PRETRAINED)}, a .hubel or .onnx file, or module:function.",
        show_default=_BY_DATA,
    ),
]
Epochs = Annotated[int | None, Option(min=1, help="Passes over the data.", show_default=_BY_DATA)]
BatchSize = Annotated[int | None, Option(min=1, help="Images in each step.", show_default=_BY_DATA)]
Rate = Annotated[float | None, Option(min=0, help="The peak of AdamW's one-cycle rate.", show_default=_BY_DATA)]


def parse_size(size: str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not (found := re.fullmatch(r"([1-9]\d{0,3})(?:x([1-9]\d{0,3}))?", size.lower())):
        raise ValueError(
            f"--size must be SIDE or HEIGHTxWIDTH, each from 1 to 9999, such as 64 or 180x240; got '{size}'"
        )
    return int(found[1]), int(found[2] or found[1])


def adjusted(recipe: Recipe, **given: Any) -> Recipe:
    return replace(recipe, **{name: value for name, value in given.items() if value is not None})
