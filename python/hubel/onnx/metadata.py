"""A model's preprocessing and class names, as an ONNX file's metadata."""

import json

import onnx

from hubel._core import Preprocess
from hubel.settings import settings_of


def write(proto: onnx.ModelProto, preprocess: Preprocess, classes: list[str]) -> None:
    steps = settings_of(preprocess)
    onnx.helper.set_model_props(proto, {"hubel.preprocess": json.dumps(steps), "hubel.classes": json.dumps(classes)})


def read(proto: onnx.ModelProto) -> tuple[Preprocess, list[str]]:
    stored = {entry.key: entry.value for entry in proto.metadata_props}
    try:
        steps = Preprocess(**json.loads(stored.get("hubel.preprocess", "{}")))
        return steps, [str(name) for name in json.loads(stored.get("hubel.classes", "[]"))]
    except (TypeError, ValueError) as error:
        raise ValueError(f"the file's preprocessing or class names are damaged: {error}") from error
