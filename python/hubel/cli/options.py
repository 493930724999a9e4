"""The options that the training commands share."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hubel import nn
from hubel.experiments import Recipe
from hubel.experiments.catalogue import SETS, Task
from hubel.models import MODELS

_BY_DATA = "by the data set"
Data = Annotated[str, Argument(help=f"One of {', '.join(SETS)}, or a folder of images.")]
DataDir = Annotated[Path | None, Option(help="Where a named data set's files are, or will be downloaded to.")]
ImageSize = Annotated[str | None, Option(help="Stretch a folder's images to SIDE or HEIGHTxWIDTH.")]
ModelName = Annotated[str | None, Option(help=f"One of {', '.join(MODELS)}.", show_default=_BY_DATA)]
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


def network_maker(task: Task, model: str | None, recipe: Recipe, **arguments: Any) -> Callable[[], nn.Module]:
    """A function that makes a zoo network for the task's classes and images."""
    model = model or task.model
    if model not in MODELS:
        raise ValueError(f"unknown model '{model}'; choose from {', '.join(MODELS)}")
    if (model == "net_d") != (task.train.targets.ndim > 1):
        raise ValueError(
            f"net_d is for masks, and the other models for one class per image; {task.name} does not suit {model}"
        )
    channels, *sides = task.train.inputs.shape[1:]
    shape = channels, *((recipe.preprocess and recipe.preprocess.size) or sides)
    given = {name: value for name, value in arguments.items() if value is not None}
    return partial(MODELS[model], classes=len(task.train.classes), input_shape=shape, **given)
