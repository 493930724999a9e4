"""hubel info"""

from pathlib import Path
from typing import Annotated

from typer import Argument

import hubel as hb
from hubel.cli.sources import open_model
from hubel.text import printable


def info(model: Annotated[Path | None, Argument(help="A .hubel or .onnx file.")] = None) -> None:
    """Describe this installation, or a saved model."""
    if model is None:
        lines = [
            f"hubel {hb.__version__}",
            f"threads: {hb.get_num_threads()}",
            f"instruction set: {hb.get_instruction_set()} (this CPU runs {', '.join(hb.instruction_sets())})",
            *hb.cuda.info().split("\n"),
        ]
    else:
        loaded = open_model(model)
        lines = [
            f"{model}: {model.stat().st_size / 1e6:.2f} MB" if model.is_file() else str(model),
            *map(repr, loaded.inputs + loaded.outputs),
            f"preprocessing: {loaded.preprocess}",
            f"classes: {', '.join(loaded.classes) or 'no names'}",
            "",
            *loaded.summary().split("\n"),
        ]
    print("\n".join(map(printable, lines)))
