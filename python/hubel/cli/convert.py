"""hubel convert"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hubel as hb
from hubel.cli import options
from hubel.cli.sources import Source, open_model
from hubel.data.tables import read_text
from hubel.settings import with_changes
from hubel.text import printable


def _numbers(name: str, given: str | None, default: list[float]) -> list[float]:
    try:
        return default if given is None else [float(part) for part in given.split(",")]
    except ValueError:
        raise ValueError(f"{name} takes one number, or one for each channel with commas; got '{given}'") from None


def convert(
    source: Source,
    target: Annotated[Path, Argument(help="A .hubel, .onnx or .safetensors file.")],
    mean: Annotated[str | None, Option(help="Of pixel / 255, such as 0.485,0.456,0.406.")] = None,
    std: Annotated[str | None, Option(help="Of pixel / 255, such as 0.229,0.224,0.225.")] = None,
    size: Annotated[str | None, Option(help="The SIDE or HEIGHTxWIDTH that images are resized to.")] = None,
    shorter_side: Annotated[int | None, Option(help="Scale images to this first, and cut out the centre.")] = None,
    classes: Annotated[Path | None, Option(help="A text file with one class name on each line.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the target if it exists.")] = False,
) -> None:
    """Write a model in another format. The options change its stored preprocessing and class names."""
    kind = target.suffix.lower()
    if kind not in (".hubel", ".onnx", ".safetensors"):
        raise ValueError(f"the target must end in .hubel, .onnx or .safetensors, got '{target}'")
    if target.exists() and not force:
        raise ValueError(f"'{target}' exists; pass --force to replace it")
    model = open_model(source)
    old = model.preprocess
    steps = with_changes(
        old,
        mean=_numbers("--mean", mean, old.mean),
        std=_numbers("--std", std, old.std),
        size=options.parse_size(size) or old.size,
        shorter_side=old.shorter_side if shorter_side is None else shorter_side,
    )
    model = model.with_settings(steps, model.classes if classes is None else _read_names(classes))
    if kind == ".safetensors":
        hb.weights.save(model.to_module().state_dict(), target)
    else:
        model.save(target) if kind == ".hubel" else hb.onnx.save(model, target)
    print(f"saved {printable(str(target))}")


def _read_names(path: Path) -> list[str]:
    names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if not names:
        raise ValueError(f"'{path}' has no class names")
    return names
