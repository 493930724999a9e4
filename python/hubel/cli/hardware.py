"""The options that choose what computes."""

from typing import Annotated

import typer

import hubel

Threads = Annotated[int | None, typer.Option(help="Threads to use.", show_default="all usable cores")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]


def use_hardware(threads: int | None, device: str) -> str:
    """Gives words for what will compute."""
    if threads is not None:
        hubel.set_num_threads(threads)
    hubel.set_default_device(device)
    count = hubel.get_num_threads()
    each = f"{count} thread{'s' * (count > 1)}" if device == "cpu" else hubel.cuda.info().split(",")[0]
    return each if hubel.mpi.size() == 1 else f"{hubel.mpi.size()} ranks, each with {each}"
