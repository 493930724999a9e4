"""Shows a training run: a bar on a terminal, and one plain line for each epoch."""

from __future__ import annotations

import time
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from hubel._core import Epoch


class TrainingProgress:
    def __init__(self, epochs: int, samples: int) -> None:
        self._epochs, self._samples = epochs, samples
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[figures]}"),
            TimeRemainingColumn(),
        )
        # Drawn from the training thread: a thread of its own would take a core from the kernels.
        self._bar = Progress(
            *columns, console=self._console, transient=True, auto_refresh=False, disable=not self._console.is_terminal
        )
        self._task = self._bar.add_task("", figures="")
        self._last_drawn, self._last_step = 0.0, 0

    def __enter__(self) -> TrainingProgress:
        self._bar.__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show_step(self, epoch: int, batch: int, batches: int, loss: float) -> None:
        now, step = time.monotonic(), (epoch - 1) * batches + batch
        if now - self._last_drawn < 0.25:
            return
        speed = (step - self._last_step) * self._samples / batches / (now - self._last_drawn)
        figures = f"loss {loss:.4f}" + (f"  {speed:,.0f} samples/s" if self._last_step else "")
        description = f"epoch {epoch}/{self._epochs}"
        self._bar.update(
            self._task,
            description=description,
            completed=step,
            total=self._epochs * batches,
            figures=figures,
            refresh=True,
        )
        self._last_drawn, self._last_step = now, step

    def show_epoch(self, epoch: Epoch) -> None:
        line = f"epoch {epoch.number}/{self._epochs}  loss {epoch.loss:.4f}"
        if epoch.validation is not None:
            line += f"  validation loss {epoch.validation.loss:.4f}"
            if epoch.validation.accuracy is not None:
                line += f"  accuracy {epoch.validation.accuracy:.1%}"
        self._console.print(f"{line}  {epoch.seconds:.1f} s")
