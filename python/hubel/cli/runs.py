"""The folder in which `hubel train` keeps a run."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hubel.cli.output import numbered

CHECKPOINT, REPORT = "checkpoint.ckpt", "report.html"


def _lock(folder: Path) -> int | None:
    """A descriptor that holds the folder until it is closed or the process dies; None if another does."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    except OSError:
        pass  # Some network file systems have no locks.
    return descriptor


def _is_finished(folder: Path) -> bool:
    return (folder / REPORT).exists() and not (folder / CHECKPOINT).exists()


@contextmanager
def run_folder(given: Path | None, output: Path) -> Iterator[Path]:
    """`given`, or else the first folder named after `output` whose run has not finished and is not going on."""
    for folder in [given] if given else numbered(output.with_name(f"{output.stem}-run"), stem=False):
        if given is None and (folder.is_file() or _is_finished(folder)):
            continue
        if (descriptor := _lock(folder)) is not None:
            break
    else:
        raise ValueError(f"another run is using '{given}'")
    try:
        yield folder
        if given is None:
            (folder / CHECKPOINT).unlink(missing_ok=True)
    finally:
        os.close(descriptor)
        with suppress(OSError):
            folder.rmdir()
