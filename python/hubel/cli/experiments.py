"""hubel compare and hubel reproduce"""

import ast
import importlib.util
import json
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

import hubel as hb
from hubel import experiments
from hubel.cli import options
from hubel.cli.hardware import Device, Threads, use_hardware
from hubel.cli.networks import network_maker, short_name
from hubel.cli.output import save_new
from hubel.experiments import Recipe
from hubel.experiments.catalogue import Task, load_task
from hubel.experiments.comparison import Variants
from hubel.experiments.papers import EXPERIMENTS
from hubel.pooling import POOLS, find_pool
from hubel.text import printable

Output = Annotated[Path | None, Option("--output", "-o", help="The folder for results, and to resume from.")]
Samples = Annotated[int | None, Option(min=2, help="Use at most this many training and test images.")]
Jobs = Annotated[int, Option(min=1, help="Runs at once, in processes that share the cores. mpiexec does the same.")]


@contextmanager
def _workers(jobs: int, threads: int | None, device: str) -> Iterator[Executor | None]:
    """Under MPI, the ranks after the first do its runs within this call, and then exit."""
    use_hardware(threads, device)
    if hb.mpi.size() > 1:
        hb.mpi.world()
        from mpi4py.futures import MPICommExecutor

        with MPICommExecutor() as ranks:
            if ranks is not None:
                yield cast("Executor", ranks)
                return
        raise typer.Exit
    elif jobs > 1:
        each = threads or max(1, hb.get_num_threads() // jobs)
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), use_hardware, (each, device)) as processes:
            yield processes
    else:
        yield None


def _parse_variant(given: str) -> tuple[str, dict[str, Any]]:
    name, colon, settings = given.partition(":")
    if not colon or not name.strip() or not all("=" in setting for setting in settings.split()):
        raise ValueError(f"--variant takes a name and the model's arguments, as in 'plain: order=1'; got '{given}'")
    arguments: dict[str, Any] = dict(setting.split("=", 1) for setting in settings.split())
    for key, value in arguments.items():
        with suppress(ValueError, SyntaxError):
            arguments[key] = ast.literal_eval(value)
    return name.strip(), arguments


def compare(
    data: options.Data = "fashion-sample",
    pools: Annotated[
        str, Option(help=f"With commas, the baseline first. Of: {', '.join(POOLS)}.")
    ] = "max,average,perceptron",
    variant: Annotated[
        list[str] | None, Option(help="Instead of poolings, as 'NAME: argument=value ...'; give it for each.")
    ] = None,
    model: Annotated[
        str | None, Option(help="A network of the zoo, or module:function.", show_default="by the data")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Runs of each variant.")] = 3,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    lr: options.Rate = None,
    samples: Samples = None,
    data_dir: options.DataDir = None,
    size: options.ImageSize = None,
    output: Output = None,
    jobs: Jobs = 1,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Train a network with each pooling, on the same initial weights and batches. The same command resumes."""
    with _workers(jobs, threads, device) as executor:
        chosen = dict(
            map(_parse_variant, variant or [f"{name}: pool={name}" for name in pools.replace(",", " ").split()])
        )
        for arguments in chosen.values():
            if isinstance(arguments.get("pool"), str):
                find_pool(arguments["pool"])
        task = load_task(data, data_dir, options.parse_size(size))
        recipe, model = options.adjusted(task.recipe, epochs=epochs, batch_size=batch_size, lr=lr), model or task.model
        variants = {name: network_maker(task, model, recipe, **arguments) for name, arguments in chosen.items()}
        _run(
            variants, task, recipe, seeds, samples, output or Path(f"compare-{short_name(model)}-{task.name}"), executor
        )


def reproduce(
    experiment: Annotated[str, Argument(help=f"One of {', '.join(EXPERIMENTS)}.")],
    full: Annotated[bool, Option("--full", help="The paper's recipe and runs, instead of a short budget.")] = False,
    data: Annotated[str | None, Option(help="Another data set or folder.", show_default="the paper's")] = None,
    seeds: Annotated[int | None, Option(min=1, help="Runs of each variant.", show_default="3, or the paper's")] = None,
    epochs: options.Epochs = None,
    samples: Samples = None,
    data_dir: options.DataDir = None,
    size: options.ImageSize = None,
    output: Output = None,
    jobs: Jobs = 1,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Run one of the papers' experiments, and print their figures beside ours. The same command resumes."""
    with _workers(jobs, threads, device) as executor:
        if experiment not in EXPERIMENTS:
            raise ValueError(f"unknown experiment '{experiment}'; choose from {', '.join(EXPERIMENTS)}")
        chosen = EXPERIMENTS[experiment]
        task = load_task(data or chosen.data, data_dir, options.parse_size(size))
        recipe = options.adjusted(chosen.recipe if full else chosen.short_recipe, epochs=epochs)
        variants = {
            name: network_maker(task, chosen.model, recipe, **arguments)
            for name, (arguments, _) in chosen.variants.items()
        }
        budget = f"{recipe.epochs} epochs of {'the full' if full else 'a short'} recipe"
        print(f"{chosen.title}: {chosen.model} on {printable(task.name)}, {budget}", flush=True)
        print(f"The paper's figures are on {chosen.data}, and are {chosen.figures}. Ours are means.", flush=True)
        runs = seeds or (chosen.runs if full else 3)
        _run(variants, task, recipe, runs, samples, output or Path(f"reproduce-{experiment}"), executor, chosen.paper())


def _run(
    variants: Variants,
    task: Task,
    recipe: Recipe,
    seeds: int,
    samples: int | None,
    folder: Path,
    executor: Executor | None,
    paper: dict[str, float] | None = None,
) -> None:
    if samples:
        task = replace(task, train=task.train.sample(samples), test=task.test.sample(samples))
    results = experiments.compare(variants, task.train, task.test, recipe, range(seeds), folder, executor=executor)
    print(results.table(paper))
    report = results.to_json() | {"data": task.name, "recipe": repr(recipe), "paper": paper}
    path = save_new(folder / "results.json", json.dumps(report, indent=1).encode())
    if importlib.util.find_spec("matplotlib") is None:
        print(f"saved {printable(str(path))}; with Matplotlib installed, the same command adds a plot")
        return
    from hubel import plots

    plots.comparison(results).savefig(path.with_suffix(".png"), dpi=120)
    print(printable(f"saved {path} and {path.with_suffix('.png')}"))
