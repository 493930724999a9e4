"""Sums between GPUs, by NVIDIA's NCCL."""

import ctypes
import importlib.util
from collections.abc import Callable
from pathlib import Path

_FLOAT32, _SUM = 7, 0


class _UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


def _open_library() -> ctypes.CDLL:
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels.submodule_search_locations if wheels else None) or []
    files = [path for folder in folders if (path := Path(folder, "nccl/lib/libnccl.so.2")).is_file()]
    try:
        return ctypes.CDLL(str(files[0]) if files else "libnccl.so.2")
    except OSError as error:
        raise RuntimeError(f"training on several GPUs needs NCCL ({error}); pip install nvidia-nccl-cu13") from error


class Nccl:
    """`share` gives every rank the bytes of rank 0."""

    def __init__(self, rank: int, size: int, share: Callable[[bytearray], bytearray]) -> None:
        self._library = _open_library()
        self._library.ncclGetErrorString.restype = ctypes.c_char_p
        name = _UniqueId()
        if rank == 0:
            self._check(self._library.ncclGetUniqueId(ctypes.byref(name)))
        name = _UniqueId.from_buffer(share(bytearray(name)))
        self._comm = ctypes.c_void_p()
        self._check(self._library.ncclCommInitRank(ctypes.byref(self._comm), size, name, rank))

    def _check(self, status: int) -> None:
        if status:
            problem = self._library.ncclGetErrorString(status).decode(errors="replace")
            raise RuntimeError(f"NCCL: {problem}; each rank needs a GPU of its own, and NCCL_DEBUG=WARN says more")

    def queue_sum(self, address: int, count: int, stream: int) -> None:
        values, length = ctypes.c_void_p(address), ctypes.c_size_t(count)
        self._check(
            self._library.ncclAllReduce(values, values, length, _FLOAT32, _SUM, self._comm, ctypes.c_void_p(stream))
        )
