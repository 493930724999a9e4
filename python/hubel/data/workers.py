"""Reading ahead on threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice

import numpy as np

from hubel import _core
from hubel.data.samples import Array
from hubel.interrupts import deferred_ctrl_c


def default_workers() -> int:
    return min(_core.get_num_threads(), 16)


def ahead[Item, Result](work: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Generator[Result]:
    """`map` on threads that stay a few items ahead; with no workers, on this one."""
    from concurrent.futures import Future, ThreadPoolExecutor

    if not workers:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers, "hubel-reader")
    waiting: deque[Future[Result]] = deque()
    remaining = iter(items)
    # An exception amid the pool's own code can leave its locks held, or be dropped when its threads are freed.
    try:
        while True:
            with deferred_ctrl_c():
                waiting.extend([pool.submit(work, item) for item in islice(remaining, workers + 2 - len(waiting))])
                if not waiting:
                    break
                result = waiting.popleft().result()
            yield result
    finally:
        with deferred_ctrl_c():
            pool.shutdown(cancel_futures=True)
            del pool


def in_chunks[Result](work: Callable[[Array], Result], count: int, workers: int, words: str) -> Iterator[Result]:
    """`work` on the indices below `count`, a few at a time, with a progress bar if that takes long."""
    from hubel.progress import counted

    starts = range(0, count, 16)
    chunks = (np.arange(start, min(start + starts.step, count)) for start in starts)
    return counted(ahead(work, chunks, workers), len(starts), words)
