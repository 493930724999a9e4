"""Data-parallel training under `mpiexec`. Without a launcher, there is one rank and MPI is never loaded."""

from __future__ import annotations

import functools
import math
import os
import sys
from typing import TYPE_CHECKING

from hubel import _core

if TYPE_CHECKING:
    from hubel.mpi.collective import World

__all__ = ["rank", "size"]


def _launcher_says(*names: str, default: int) -> int:
    # A rank's child processes inherit its environment.
    is_child = "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None
    if is_child or os.environ.get("HUBEL_MPI") == "0":
        return default
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), default)


def size() -> int:
    """How many processes the launcher started."""
    under_pmix = ["SLURM_STEP_NUM_TASKS"] if "PMIX_RANK" in os.environ else []
    return _launcher_says("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", *under_pmix, default=1)


def rank() -> int:
    """Which of them this is, from 0."""
    return _launcher_says("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", default=0) if size() > 1 else 0


def share_machine() -> None:
    """Gives this rank its share of the machine's cores, and a GPU of its own."""
    if size() == 1:
        return
    _core.prefer_gpu(_launcher_says("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID", default=0))
    if not os.environ.get("HUBEL_NUM_THREADS"):
        neighbours = _launcher_says("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", default=1)
        # A launcher that binds its ranks has already divided the cores.
        own_share = len(os.sched_getaffinity(0)) / len(os.sched_getaffinity(os.getppid()))
        _core.set_num_threads(max(1, _core.get_num_threads() // math.ceil(neighbours * min(own_share, 1))))


@functools.cache
def world() -> World | None:
    """All ranks, connected; or None if there is just one."""
    if size() == 1:
        return None
    try:
        from hubel.mpi.collective import World
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"this is one of {size()} MPI ranks, but mpi4py cannot be loaded ({str(error).splitlines()[0]}). "
            'In a clone, pip install ".[mpi]"; or set HUBEL_MPI=0 to train apart'
        ) from error
    return World(size())
