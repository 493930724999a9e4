"""Output files that overwrite nothing."""

import itertools
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import hubel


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
