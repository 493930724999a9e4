"""Reading ahead on threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

import numpy as np

from hubel import _core
from hubel.data.samples import Array

Item = TypeVar("Item")
Result = TypeVar("Result")


def default_workers() -> int:
    return min(_core.get_num_threads(), 16)


def ahead(work: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Generator[Result, None, None]:
    """`map` on threads that stay a few items ahead; with no workers, on this one."""
    from concurrent.futures import Future, ThreadPoolExecutor

    if not workers:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers, "hubel-reader")
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > workers + 1:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_chunks(work: Callable[[Array], Result], count: int, workers: int, words: str) -> Iterator[Result]:
    """`work` on the indices below `count`, a few at a time, with a progress bar if that takes long."""
    from hubel.progress import counted

    starts = range(0, count, 16)
    chunks = (np.arange(start, min(start + starts.step, count)) for start in starts)
    return counted(ahead(work, chunks, workers), len(starts), words)
