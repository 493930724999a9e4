"""hubel bench"""

import statistics
import time
from typing import Annotated

import numpy as np
from typer import Option

from hubel.cli import options
from hubel.cli.hardware import Device, Threads, use_hardware
from hubel.cli.sources import Source, open_model
from hubel.text import printable


def bench(
    source: Source,
    batch: Annotated[list[int], Option(min=1, help="Give it again for more sizes.")] = [1, 16],  # noqa: B006
    size: Annotated[str | None, Option(help="SIDE or HEIGHTxWIDTH.", show_default="the model's")] = None,
    seconds: Annotated[float, Option(min=0, help="How long to time each batch size.")] = 1,
    profile: Annotated[bool, Option("--profile", help="Show each kernel's time too.")] = False,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Time a model on random inputs, from arrays to arrays."""
    hardware = use_hardware(threads, device)
    model = open_model(source)
    print(f"{printable(str(source))} on {hardware}")
    sides = options.parse_size(size) or model.preprocess.size
    rng = np.random.default_rng(0)
    for count in batch:
        shapes = [
            (count, p.shape[1], *sides) if sides and len(p.shape) == 4 else (count, *p.shape[1:]) for p in model.inputs
        ]
        inputs = [
            rng.random(shape, np.float32).astype(port.dtype) for shape, port in zip(shapes, model.inputs, strict=True)
        ]
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < 5 or time.perf_counter() < deadline:
            start = time.perf_counter()
            outputs = model(*inputs)
            for output in outputs if isinstance(outputs, tuple) else [outputs]:
                output.numpy()
            times.append(time.perf_counter() - start)
        typical = statistics.median(times[2:])
        print(f"{', '.join(map(str, shapes))}: {1000 * typical:.3f} ms, {count / typical:,.0f} samples/s")
        if profile:
            print("\n".join(map(printable, str(model.profile(*inputs)).split("\n"))))
