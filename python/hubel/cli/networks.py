"""What --model names, made to suit the data."""

import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import hubel as hb
from hubel import nn
from hubel.assessment import class_names, is_segmenter
from hubel.cli.sources import PRETRAINED, open_model
from hubel.data import Dataset, Samples
from hubel.data.lazy import Lazy
from hubel.data.objects import Rows
from hubel.data.samples import Size, numbered_classes
from hubel.experiments import Recipe
from hubel.experiments.catalogue import FINE_TUNING, Task, for_own_data
from hubel.models import MODELS
from hubel.settings import with_changes
from hubel.text import full_type_name
from hubel.user_code import function_named, signature_of


def is_model_file(model: str) -> bool:
    return model.lower().endswith((".hubel", ".onnx"))


def short_name(model: str) -> str:
    return Path(model).stem if is_model_file(model) else model.rsplit(":", 1)[-1]


def identity(model: str) -> str:
    return f"{Path(model).name} with checksum {zlib.crc32(Path(model).read_bytes())}" if is_model_file(model) else model


def input_shape(task: Task, recipe: Recipe) -> tuple[int, ...]:
    channels, *sides = task.train[0][0].shape
    return channels, *((recipe.preprocess and recipe.preprocess.size) or sides)


def network_maker(task: Task, model: str, recipe: Recipe, **arguments: Any) -> Callable[[], nn.Module]:
    """A function that makes a new network for the task's classes and images."""
    function = MODELS.get(model) or PRETRAINED.get(model) or function_named(model)
    if function is None:
        names = ", ".join(MODELS | PRETRAINED)
        raise ValueError(f"unknown model '{model}'; choose from {names}, a .hubel or .onnx file, or module:function")
    if model in MODELS | PRETRAINED and (model == "net_d") != task.has_masks:
        raise ValueError(
            f"net_d is for masks, and the other models for one class per image; {task.name} does not suit {model}"
        )
    takes = signature_of(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
    if unknown := [name for name in arguments if name not in takes and not takes_any]:
        remedy = (
            f"; {' and '.join(PRETRAINED)} do, and a file brings its own weights" if unknown[0] == "pretrained" else ""
        )
        raise ValueError(f"{model} takes no '{unknown[0]}'{remedy}")
    facts = {"classes": len(task.train.classes), "input_shape": input_shape(task, recipe)}
    return partial(_made, model, function, {name: fact for name, fact in facts.items() if name in takes} | arguments)


def _made(model: str, function: Callable[..., Any], arguments: dict[str, Any]) -> nn.Module:
    if not isinstance(network := function(**arguments), nn.Module):
        raise ValueError(f"{model} must give a hubel.nn.Module, but gave a {full_type_name(network)}")
    return network


def _with_head_for(task: Task, model: hb.Model) -> nn.Module:
    """The model's network, with a new last layer unless it has the task's classes."""
    network, names, wanted = model.to_module(), class_names(model), list(task.train.classes)
    if is_segmenter(model) != task.has_masks:
        raise ValueError(f"this model is for {'masks' if is_segmenter(model) else 'classes'}, and {task.name} is not")
    is_unnamed = not model.classes or wanted == numbered_classes(len(wanted))
    if model.outputs[0].shape[1] == len(wanted) and (names == wanted or is_unnamed):
        return network
    for path, layer in reversed(list(network.named_modules())):
        if layer._type_name() in ("Linear", "Conv2d") and path and len(layer.weight) == model.outputs[0].shape[1]:
            inputs, *kernel = layer.weight.shape[1:]
            geometry = [kernel, layer.stride, layer.padding, layer.dilation] if kernel else []
            network.set_submodule(path, (nn.Conv2d if kernel else nn.Linear)(inputs, len(wanted), *geometry))
            return network
    raise ValueError(f"the model's last layer is no Linear or Conv2d that could be replaced for {len(wanted)} classes")


def _suited(task: Task, steps: hb.Preprocess, channels: int) -> Task:
    """The task for a network that brings its own preprocessing."""

    def change(part: Samples) -> Samples:
        if isinstance(part, Dataset) and part.inputs.shape[1] != channels:
            part = Rows(part)
        return part.resized(None, channels).fitted_to(steps) if isinstance(part, Lazy) else part

    if task.train[0][0].dtype != np.uint8:
        return task
    return replace(task.changed(change), recipe=replace(task.recipe, preprocess=steps))


def with_size(steps: hb.Preprocess, size: tuple[int, ...]) -> hb.Preprocess:
    """The same steps, stretching to this size."""
    return with_changes(steps, size=size, shorter_side=0)


def _enlarged(task: Task, trained_on: Size) -> Size:
    """Pretrained features gain from small images being enlarged, but little past four times."""
    sides = task.train.usual_size if isinstance(task.train, Lazy) else task.train[0][0].shape[1:]
    scale = min(1, max(4 * math.sqrt(math.prod(sides) / math.prod(trained_on)), 0.25))
    return round(trained_on[0] * scale), round(trained_on[1] * scale)


def fine_tuning(task: Task) -> Task:
    if task.has_masks or task.train[0][0].dtype != np.uint8:
        return replace(task, recipe=replace(task.recipe, lr=FINE_TUNING.lr))
    return replace(task, recipe=for_own_data(FINE_TUNING, len(task.train), 8_000, (5, 20)))


def network_for(task: Task, model: str, size: Size | None, **arguments: Any) -> tuple[nn.Module, Task]:
    """The network to train, and the task as it needs it."""
    is_trained = is_model_file(model) or arguments.get("pretrained", False)
    task = fine_tuning(task) if is_trained else task
    if is_model_file(model):
        if unknown := [name for name in arguments if name != "pretrained"]:
            raise ValueError(f"a model file takes no '{unknown[0]}'")
        loaded = open_model(Path(model))
        _, channels, *sides = loaded.inputs[0].shape
        steps = (
            loaded.preprocess
            if loaded.preprocess.size and not size
            else with_size(loaded.preprocess, size or tuple(sides))
        )
        return _with_head_for(task, loaded).to(hb.get_default_device()), _suited(task, steps, channels)
    network = network_maker(task, model, task.recipe, **arguments)()
    if not isinstance(getattr(network, "preprocess", None), hb.Preprocess):
        return network, task
    steps = network.preprocess
    channels, *sides = input_shape(task, task.recipe)
    if model in PRETRAINED:
        steps = with_size(steps, size or _enlarged(task, (224, 224)))
    elif size or not steps.size:
        steps = with_size(steps, size or tuple(sides))
    return network, _suited(task, steps, len(steps.mean) if len(steps.mean) > 1 else channels)
