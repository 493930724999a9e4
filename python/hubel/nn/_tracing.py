"""What lets the engine call a forward pass that is written in Python."""

import operator
import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from hubel._core import Tensor

Rebuild = Callable[[Iterator[Tensor]], Any]

# Whether the running trace is for a model, which keeps it for good.
compiling = ContextVar("compiling", default=False)


def flatten(value: Any, tensors: list[Tensor]) -> Rebuild:
    """Append the tensors in nested tuples, lists and dicts. Give what builds the same nest round others."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return next
    if isinstance(value, dict):
        entries = {key: flatten(item, tensors) for key, item in value.items()}
        return lambda others: {key: rebuild(others) for key, rebuild in entries.items()}
    if isinstance(value, tuple | list):
        items = [flatten(item, tensors) for item in value]
        make = getattr(value, "_make", type(value))
        return lambda others: make([rebuild(others) for rebuild in items])
    return lambda _: value


def outside_random_state(attributes: Iterable[Any]) -> bytes:
    """The state of Python's and NumPy's generators, among them those in `attributes`."""
    kinds = (random.Random, np.random.Generator, np.random.RandomState)
    own = [value for value in attributes if isinstance(value, kinds) and not isinstance(value, random.SystemRandom)]
    return pickle.dumps((random.getstate(), np.random.get_state(), own))


class Watch:
    """Notices changes inside arrays, lists and dicts, whose contents a trace holds as they were."""

    def __init__(self, attributes: Iterable[Any]) -> None:
        self._seen = [(value, _contents(value)) for value in attributes if isinstance(value, np.ndarray | list | dict)]

    def sees_change(self) -> bool:
        for value, before in self._seen:
            now = _contents(value)
            if (
                now != before
                if isinstance(now, bytes)
                else len(now) != len(before) or any(map(operator.is_not, now, before, strict=True))
            ):
                return True
        return False


def _contents(value: Any) -> bytes | list[Any]:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return [*value, *value.values()] if isinstance(value, dict) else list(value)
