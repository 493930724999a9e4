"""The `hubel` command."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

import hubel
from hubel.cli import bench, convert, evaluate, experiments, info, predict, train
from hubel.text import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    train.train,
    evaluate.evaluate,
    predict.predict,
    info.info,
    convert.convert,
    bench.bench,
    experiments.compare,
    experiments.reproduce,
):
    app.command("eval" if command is evaluate.evaluate else None)(command)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    cmake_dir: Annotated[bool, typer.Option("--cmake-dir", help="Print the folder of Hubel's CMake package.")] = False,
) -> None:
    """Train and run convolutional networks."""
    if version or cmake_dir:
        print(hubel.__version__ if version else Path(hubel._core.__file__).parent / "lib" / "cmake" / "hubel")
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="hubel")
    except ModuleNotFoundError as error:
        sys.exit(f'hubel: this needs the package {error.name}; in a clone, pip install ".[interchange]"')
    except (ValueError, TypeError, OSError, MemoryError, RuntimeError) as error:
        own_words = isinstance(error, OSError) and error.strerror and not error.filename
        # An indented line continues a list of problems.
        lines = str(getattr(error, "strerror", "") if own_words else error).split("\n  ")
        who = f"hubel, rank {hubel.mpi.rank()}" if hubel.mpi.size() > 1 else "hubel"
        sys.exit(f"{who}: " + "\n  ".join(map(printable, lines)))
