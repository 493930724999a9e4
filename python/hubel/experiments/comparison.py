"""Trains variants of a network side by side, with the same initial weights and the same batches."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from hubel import _core, nn
from hubel.data import Dataset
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
    """Replace the file in one step."""
    aside = path.with_suffix(".tmp")
    with aside.open("w", encoding="utf-8") as file:
        json.dump(value, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    aside.replace(path)


def compare(
    variants: Variants,
    train: Dataset,
    test: Dataset,
    recipe: Recipe | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    folder: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Comparison:
    """Train the network that each function makes, once for each seed. The first variant is the baseline.

    With a `folder`, finished runs are kept there and an unfinished one goes on from its checkpoint. A run is
    known by its network, initial weights, recipe, data and seed, so one with other settings is never reused.
    """
    if not variants or not seeds or len(set(seeds)) < len(seeds):
        raise ValueError("expected at least one variant, and at least one seed with none given twice")
    recipe = recipe or Recipe()
    setting = _fingerprint(recipe, train.inputs, train.targets, train.void, test.inputs, test.targets) if folder else ""
    runs: list[Run] = []
    for seed in seeds:
        for name, network in paired_networks(variants, seed).items():
            if progress:
                print(f"run {len(runs) + 1}/{len(seeds) * len(variants)}: {name!r}, seed {seed}", file=sys.stderr)
            state = [value.numpy() for value in network.state_dict().values()]
            factors = [(p.requires_grad, p.lr_factor, p.decay_factor) for p in network.parameters()]
            home = Path(folder, "runs", _fingerprint(setting, name, seed, network, factors, *state)) if folder else None
            if home and (done := home.with_suffix(".json")).exists():
                runs.append(Run(**json.loads(done.read_text(encoding="utf-8"))))
                continue
            _core.manual_seed(seed + (1 << 32))
            trainer = recipe.trainer(network, train)
            history = trainer.fit(
                train,
                epochs=recipe.epochs,
                batch_size=recipe.batch_size,
                balanced=recipe.balanced,
                checkpoint=home,
                progress=progress,
            )
            result = trainer.evaluate(test, recipe.batch_size)
            if result.accuracy is None or result.mean_iou is None:
                raise ValueError("the test set has no class labels to measure an accuracy by")
            parameters = sum(parameter.numel() for parameter in network.parameters())
            runs.append(Run(name, seed, result.accuracy, result.mean_iou, parameters, sum(e.seconds for e in history)))
            if home:
                write_json(home.with_suffix(".json"), asdict(runs[-1]))
                shutil.rmtree(home)
    return Comparison(runs)
