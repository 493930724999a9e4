"""A run's metrics, as a CSV file and as TensorBoard's events."""

import importlib.util
import itertools
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hubel import _core
from hubel._core import Epoch

METRICS, _EVENTS = "metrics.csv", "events.out.tfevents.hubel"


def metrics_of(epoch: Epoch) -> dict[str, float]:
    found = {"loss": epoch.loss, "lr": epoch.lr, "seconds": epoch.seconds}
    for name in ("loss", "accuracy", "mean_iou"):
        if (value := getattr(epoch.validation, name, None)) is not None:
            found[f"validation_{name}"] = value
    return found


def writes_events() -> bool:
    return importlib.util.find_spec("tensorboardX") is not None


class MetricsLog:
    """Holds just the epochs of the present run, each once, however often that was resumed."""

    def __init__(self, folder: str | os.PathLike[str], history: Sequence[Epoch]) -> None:
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        if not history and (self._folder / METRICS).exists():
            self._keep_earlier_run()
        self._rows: list[dict[str, float]] = []
        self._events: Any = None
        if writes_events():
            from tensorboardX.record_writer import RecordWriter

            self._events = RecordWriter(str(self._folder / _EVENTS))
            self._write_event(file_version="brain.Event:2")
        if history:
            self.add(*history)

    def _keep_earlier_run(self) -> None:
        aside = next(path for n in itertools.count(1) if not (path := self._folder / f"earlier-{n}").exists())
        aside.mkdir()
        for name in (METRICS, _EVENTS):
            if (self._folder / name).exists():
                (self._folder / name).rename(aside / name)

    def _write_event(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()

    def add(self, *epochs: Epoch) -> None:
        for epoch in epochs:
            self._rows.append({"epoch": epoch.number} | metrics_of(epoch))
            if self._events:
                values = [{"tag": name, "simple_value": value} for name, value in metrics_of(epoch).items()]
                self._write_event(step=epoch.number, summary={"value": values})
        names = list(dict.fromkeys(name for row in self._rows for name in row))
        lines = [names, *([f"{row[name]:.7g}" if name in row else "" for name in names] for row in self._rows)]
        _core.write_file(self._folder / METRICS, "".join(",".join(line) + "\n" for line in lines).encode())

    def close(self) -> None:
        if self._events:
            self._events.close()
