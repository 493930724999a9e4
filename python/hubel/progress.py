"""Shows long work: as a bar on a terminal, and otherwise in plain lines."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from hubel import mpi
from hubel._core import Epoch, Progress

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_FRAMES, _SECONDS_BETWEEN_LINES = 0.25, 60


def _started_bar(words: str) -> rich.progress.Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[figures]}")
    # Drawn from the working thread: a thread of its own would take a core from the kernels.
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    bar = Progress(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty())
    bar.add_task(words, figures="", total=None)
    bar.start()
    return bar


def _time_left(seconds: float) -> str:
    return f"{timedelta(seconds=round(seconds))} left"


def counted[Item](items: Iterable[Item], total: int, words: str) -> Iterator[Item]:
    """The items, with a bar on a terminal once they have taken a second."""
    bar, start = None, time.monotonic()
    due = start + 1 if sys.stderr.isatty() and mpi.rank() == 0 else float("inf")
    try:
        for done, item in enumerate(items, 1):
            yield item
            if (now := time.monotonic()) >= due:
                bar, due = bar or _started_bar(words), now + _SECONDS_BETWEEN_FRAMES
                left = _time_left((now - start) * (total - done) / done)
                bar.update(bar.task_ids[0], completed=done, total=total, figures=left, refresh=True)
    finally:
        if bar:
            bar.stop()


class TrainingProgress:
    """`batches` is the number of steps in an epoch, where the trainer cannot tell."""

    def __init__(self, epochs: int, batches: int | None = None) -> None:
        self._epochs, self._batches = epochs, batches
        self._bar: rich.progress.Progress | None = None
        self._start = self._shown = time.monotonic()
        self._steps = self._samples = self._steps_left = 0

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def show_start(self, history: Sequence[Epoch], steps: int) -> None:
        if history or steps:
            self._print(
                f"resuming after {len(history)} of {self._epochs} epochs" + (f" and {steps} steps" if steps else "")
            )
        self._bar = _started_bar("") if sys.stderr.isatty() else None
        self._start = self._shown = time.monotonic()

    def _pace(self) -> str:
        seconds = time.monotonic() - self._start
        left = f"  {_time_left(seconds * self._steps_left / self._steps)}" if self._steps_left > 0 else ""
        return f"{self._samples / seconds:,.0f} images/s{left}"

    def show_step(self, progress: Progress) -> None:
        batches = progress.batches or self._batches or 0
        done, total = (progress.epoch - 1) * batches + progress.batch, self._epochs * batches
        self._steps, self._samples, self._steps_left = self._steps + 1, self._samples + progress.samples, total - done
        if time.monotonic() - self._shown < (_SECONDS_BETWEEN_FRAMES if self._bar else _SECONDS_BETWEEN_LINES):
            return
        self._shown = time.monotonic()
        epoch, figures = f"epoch {progress.epoch}/{self._epochs}", f"loss {progress.loss:.4f}  {self._pace()}"
        if self._bar:
            task = self._bar.task_ids[0]
            self._bar.update(
                task, description=epoch, completed=done, total=total or None, figures=figures, refresh=True
            )
        else:
            self._print(f"{epoch}  step {progress.batch}{f'/{batches}' if batches else ''}  {figures}")

    def show_epoch(self, epoch: Epoch) -> None:
        line = f"epoch {epoch.number}/{self._epochs}  loss {epoch.loss:.4f}"
        if epoch.validation is not None:
            line += f"  validation loss {epoch.validation.loss:.4f}"
            if epoch.validation.accuracy is not None:
                line += f"  accuracy {epoch.validation.accuracy:.1%}"
        self._print(f"{line}  {epoch.seconds:.1f} s" + (f"  {self._pace()}" if self._steps else ""))
        self._shown = time.monotonic()

    def _print(self, line: str) -> None:
        self._bar.console.print(line) if self._bar else print(line, file=sys.stderr, flush=True)
