"""What the commands share: the hardware, and files that overwrite nothing."""

from __future__ import annotations

import itertools
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import hubel

Threads = Annotated[int | None, typer.Option(help="Threads to use.", show_default="all usable cores")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]


def use_hardware(threads: int | None, device: str) -> str:
    """Gives words for what will compute."""
    if threads is not None:
        hubel.set_num_threads(threads)
    hubel.set_default_device(device)
    count = hubel.get_num_threads()
    each = f"{count} thread{'s' * (count > 1)}" if device == "cpu" else hubel.cuda.info().split(",")[0]
    return each if hubel.mpi.size() == 1 else f"{hubel.mpi.size()} ranks, each with {each}"


def numbered(wanted: Path, stem: bool = True) -> Iterator[Path]:
    """`wanted`, then `wanted-2`, `wanted-3` and so on."""
    yield wanted
    for number in itertools.count(2):
        yield wanted.with_stem(f"{wanted.stem}-{number}") if stem else wanted.with_name(f"{wanted.name}-{number}")


def save_new(wanted: Path, contents: bytes) -> Path:
    """Write under the first free one of the numbered names, unless one of them has these contents already."""
    # Written first, so that a name is taken only for the moment until its contents are there.
    aside = wanted.with_name(f".hubel-{os.getpid()}-{secrets.token_hex(4)}.tmp")
    hubel._core.write_file(aside, contents)
    try:
        for path in numbered(wanted):
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                aside.replace(path)
                break
            if path.is_file() and path.stat().st_size == len(contents) and path.read_bytes() == contents:
                break
    finally:
        aside.unlink(missing_ok=True)
    return path


def check_writable(output: Path) -> None:
    """Fail now, and not after the work."""
    if output.is_dir():
        raise ValueError(f"expected the name of a file to write, but '{output}' is a folder")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
    except OSError as error:
        raise OSError(f"cannot write '{output}': {error.strerror}") from error
