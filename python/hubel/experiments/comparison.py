"""Trains variants of a network side by side, with the same initial weights and the same batches."""

import hashlib
import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, as_completed
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import cast

import numpy as np

from hubel import _core, nn
from hubel.data import Dataset, Samples
from hubel.data.lazy import Lazy
from hubel.experiments.recipe import Recipe
from hubel.experiments.results import Comparison, Run

Variants = Mapping[str, Callable[[], nn.Module]]


def paired_networks(variants: Variants, seed: int) -> dict[str, nn.Module]:
    """Each variant's network. The weights of equal layers at equal paths start equal."""
    networks = {}
    first_seen: dict[tuple[str, ...], _core.Tensor] = {}
    for name, make in variants.items():
        _core.manual_seed(seed)
        networks[name] = make()
        for path, layer in networks[name].named_modules():
            # A perceptron's initial weights are a part of what is compared.
            if layer._type_name() not in ("Conv2d", "ConvTranspose2d", "Linear", "CLayer"):
                continue
            for key, weight in layer.named_parameters(recurse=False):
                weight.copy_(first_seen.setdefault((path, layer._type_name(), key, str(weight.shape)), weight))
    return networks


def _fingerprint(*parts: object) -> str:
    def describe(part: object) -> str:
        if isinstance(part, np.ndarray):
            return f"{part.shape} {zlib.crc32(np.ascontiguousarray(part).data)}"
        return repr(part)

    return hashlib.sha256("\n".join(map(describe, parts)).encode()).hexdigest()[:16]


def write_json(path: Path, value: object) -> None:
    _core.write_file(path, json.dumps(value, indent=1).encode())


def _contents(data: Samples) -> tuple[object, ...]:
    return (data.inputs, data.targets) if isinstance(data, Dataset) else (cast("Lazy", data).identity(),)


@dataclass(frozen=True)
class _Job:
    """One run, which any thread or process can do."""

    variant: str
    seed: int
    network: nn.Module
    train: Samples
    test: Samples
    recipe: Recipe
    checkpoint: Path | None
    progress: bool

    def run(self) -> Run:
        _core.set_rng_private(True)
        try:
            _core.manual_seed(self.seed + (1 << 32))
            recipe = self.recipe
            trainer = recipe.trainer(self.network, self.train, distributed=False)
            history = trainer.fit(
                self.train,
                epochs=recipe.epochs,
                batch_size=recipe.batch_size,
                balanced=recipe.balanced,
                checkpoint=self.checkpoint,
                progress=self.progress,
            )
            result = trainer.evaluate(self.test, recipe.batch_size)
        finally:
            _core.set_rng_private(False)
        if result.accuracy is None or result.mean_iou is None:
            raise ValueError("the test set has no class labels to measure an accuracy by")
        parameters = sum(parameter.numel() for parameter in self.network.parameters())
        run = Run(
            self.variant, self.seed, result.accuracy, result.mean_iou, parameters, sum(e.seconds for e in history)
        )
        if self.checkpoint:
            write_json(self.checkpoint.with_suffix(".json"), asdict(run))
            shutil.rmtree(self.checkpoint)
        return run


def compare(
    variants: Variants,
    train: Samples,
    test: Samples,
    recipe: Recipe | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    folder: str | os.PathLike[str] | None = None,
    progress: bool = True,
    executor: Executor | None = None,
) -> Comparison:
    """Train the network that each function makes, once for each seed. The first variant is the baseline.

    With a `folder`, finished runs are kept there and an unfinished one goes on from its checkpoint. A run is
    known by its network, initial weights, recipe, data and seed, so one with other settings is never reused.
    An `executor` of threads, processes or MPI ranks does several runs at once.
    """
    if not variants or not seeds or len(set(seeds)) < len(seeds):
        raise ValueError("expected at least one variant, and at least one seed with none given twice")
    recipe = recipe or Recipe()
    setting = _fingerprint(recipe, *_contents(train), train.void, *_contents(test)) if folder else ""
    runs: list[Run | Future[Run]] = []
    try:
        for seed in seeds:
            for name, network in paired_networks(variants, seed).items():
                state = [value.numpy() for value in network.state_dict().values()]
                factors = [(p.requires_grad, p.lr_factor, p.decay_factor) for p in network.parameters()]
                key = _fingerprint(setting, name, seed, network, factors, *state)
                home = Path(folder, "runs", key).absolute() if folder else None
                job = _Job(name, seed, network, train, test, recipe, home, progress and executor is None)
                if job.progress:
                    print(f"run {len(runs) + 1}/{len(seeds) * len(variants)}: {name!r}, seed {seed}", file=sys.stderr)
                if home and (done := home.with_suffix(".json")).exists():
                    runs.append(Run(**json.loads(done.read_text(encoding="utf-8"))))
                else:
                    runs.append(executor.submit(job.run) if executor else job.run())
        waiting = [run for run in runs if isinstance(run, Future)]
        for count, future in enumerate(as_completed(waiting), len(runs) - len(waiting) + 1):
            ended = future.result()
            if progress:
                print(f"run {count}/{len(runs)}: {ended.variant!r}, seed {ended.seed}, is done", file=sys.stderr)
        return Comparison([run.result() if isinstance(run, Future) else run for run in runs])
    finally:
        for run in runs:
            if isinstance(run, Future):
                run.cancel()
