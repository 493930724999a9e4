"""Switching the recording of gradients off and on."""

from collections.abc import Iterator
from contextlib import contextmanager

from hubel import _core


@contextmanager
def _grad_mode(enabled: bool) -> Iterator[None]:
    before = _core.is_grad_enabled()
    _core.set_grad_enabled(enabled)
    try:
        yield
    finally:
        _core.set_grad_enabled(before)


@contextmanager
def no_grad() -> Iterator[None]:
    """Record nothing for `backward` on this thread. Use it with `with`, or as `@no_grad()`."""
    with _grad_mode(False):
        yield


@contextmanager
def enable_grad() -> Iterator[None]:
    """Record gradients again inside `no_grad`."""
    with _grad_mode(True):
        yield
