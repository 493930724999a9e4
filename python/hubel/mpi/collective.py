"""The engine's collective operations, over MPI."""

import atexit
import functools
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI

from hubel.mpi.nccl import Nccl

# MPI's counts have 32 bits.
_MOST_BYTES_AT_ONCE = 1 << 30


class World:
    """No wait here lasts forever: a rank that ends or fails tells the next one, which then fails in turn."""

    def __init__(self, expected_size: int) -> None:
        self._comm = MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._comm.rank, self._comm.size
        if self.size != expected_size:
            raise RuntimeError(
                f"the launcher started {expected_size} ranks, but MPI sees {self.size}; "
                "use the mpiexec of the MPI library that mpi4py loads"
            )
        self._requests: list[MPI.Request] = []
        self._started = self._finished = 0
        self._failed = self._has_left = False
        # How many operations the rank before this one had finished when it left.
        self._last_words = np.zeros(1, np.int64)
        self._farewell = self._comm.Irecv(self._last_words, (self.rank - 1) % self.size)
        self._lock, self._has_work = threading.Lock(), threading.Event()
        if MPI.Query_thread() >= MPI.THREAD_SERIALIZED:
            threading.Thread(target=self._pump, name="hubel-mpi", daemon=True).start()
        atexit.register(self._exit)

    def _pump(self) -> None:
        """MPI moves data only within its calls, and the trainer's thread is busy with the backward pass."""
        while self._has_work.wait():
            time.sleep(0.001)
            with self._lock:
                if MPI.Request.Testall(self._requests):
                    self._has_work.clear()

    def start_sum(self, address: int, count: int) -> None:
        with self._lock:
            for first in range(0, 4 * count, _MOST_BYTES_AT_ONCE):
                values = MPI.buffer.fromaddress(address + first, min(4 * count - first, _MOST_BYTES_AT_ONCE))
                self._requests.append(self._comm.Iallreduce(MPI.IN_PLACE, (values, MPI.FLOAT)))
            self._started += 1
            if count > 1024:
                self._has_work.set()

    def wait(self) -> None:
        with self._lock:
            self._has_work.clear()
            patient_from = time.monotonic() + 0.05
            while not MPI.Request.Testall(self._requests):
                if self._farewell.Test() and self._last_words[0] < self._started:
                    raise RuntimeError(f"rank {(self.rank - 1) % self.size} has ended or failed")
                time.sleep(0.0002) if time.monotonic() > patient_from else os.sched_yield()
            self._requests, self._finished = [], self._started

    def _broadcast_into(self, buffer: memoryview, root: int) -> None:
        for first in range(0, len(buffer), _MOST_BYTES_AT_ONCE):
            with self._lock:
                self._requests.append(self._comm.Ibcast(buffer[first : first + _MOST_BYTES_AT_ONCE], root))
                self._started += 1
            self.wait()

    def broadcast(self, contents: bytearray, root: int) -> bytearray:
        length = bytearray(len(contents).to_bytes(8, "little"))
        self._broadcast_into(memoryview(length), root)
        contents = contents if root == self.rank else bytearray(int.from_bytes(length, "little"))
        self._broadcast_into(memoryview(contents), root)
        return contents

    @functools.cached_property
    def _nccl(self) -> Nccl:
        return Nccl(self.rank, self.size, lambda name: self.broadcast(name, 0))

    def queue_gpu_sum(self, address: int, count: int, stream: int) -> None:
        self._nccl.queue_sum(address, count, stream)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Round a call that all ranks make. After an error within one, they may be at different places."""
        if self._failed:
            raise RuntimeError("this rank cannot train on after an error; start the job again, and it resumes")
        try:
            yield
        except BaseException:
            self._failed = True
            self._leave()
            raise

    def _leave(self) -> None:
        with self._lock:
            # The engine may free the values of a sum that is under way.
            self._has_work.clear()
            self._requests = []
            if not self._has_left:
                self._has_left = True
                self._comm.Send(np.array([self._finished], np.int64), (self.rank + 1) % self.size)

    def _exit(self) -> None:
        if MPI.Is_finalized():
            return
        if self._failed:
            sys.stdout.flush()
            sys.stderr.flush()
            # The launcher needs a moment to pass the error's message on.
            time.sleep(0.2)
            MPI.COMM_WORLD.Abort(1)
        self._leave()
        while not self._farewell.Test():
            time.sleep(0.01)
