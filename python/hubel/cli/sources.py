"""The models that commands open."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument

import hubel as hb

PRETRAINED = {"resnet18": hb.models.resnet18, "resnet50": hb.models.resnet50}
Source = Annotated[
    Path, Argument(help=f"A .hubel or .onnx file, or with pretrained weights {' or '.join(PRETRAINED)}.")
]


def open_model(source: Path) -> hb.Model:
    if str(source) in PRETRAINED and not source.is_file():
        net = PRETRAINED[str(source)](pretrained=True)
        return hb.compile(net, np.zeros((1, 3, 224, 224), np.float32), net.preprocess)
    return hb.onnx.load(source) if source.suffix.lower() == ".onnx" else hb.load(source)
