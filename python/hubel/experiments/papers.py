"""The experiments of the two papers: their variants, recipes and results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from hubel._core import Augment, Preprocess
from hubel.experiments.catalogue import NORB, SEGMENTATION, SHIFT_AND_FLIP
from hubel.experiments.recipe import Recipe


@dataclass(frozen=True)
class Experiment:
    title: str
    data: str
    model: str
    # For each variant, the model's arguments and the paper's accuracy in percent, if it has one.
    variants: Mapping[str, tuple[dict[str, Any], float | None]]
    # What the paper's figures are, and from how many runs.
    figures: str
    runs: int
    recipe: Recipe
    short_recipe: Recipe

    def paper(self) -> dict[str, float]:
        return {name: figure for name, (_, figure) in self.variants.items() if figure is not None}


def _pools(init: str, figures: Mapping[str, float]) -> dict[str, tuple[dict[str, Any], float | None]]:
    return {pool: ({"pool": pool, "init": init}, figure) for pool, figure in figures.items()}


def _preprocess(size: int | None = None) -> Preprocess:
    return Preprocess([122.782 / 255, 117.001 / 255, 104.298 / 255], 256 / 255, size)


_CROP = Augment(padding=4)
_CIFAR10 = Recipe(300, 50, "adam", 1e-3, 5e-5, tuple(step / 6 for step in range(1, 6)), 0, True, _CROP, _preprocess())
_CIFAR100 = Recipe(160, 100, "sgd", 0.1, 5e-4, (0.5, 0.75), 0, augment=_CROP)
_VOC = Recipe(
    800,
    10,
    "sgd",
    0.1,
    1e-4,
    (0.25, 0.5, 0.75),
    0,
    False,
    Augment(flip=True, scale=(0.25, 1), colour=0.1),
    _preprocess(227),
)
_SHORT = replace(SHIFT_AND_FLIP, epochs=3)

_TABLE_1 = {"average": 84.80, "perceptron-relu": 84.75, "perceptron": 85.97}
_TABLE_2 = {
    "average": 85.04, "max": 84.43, "strided": 87.70, "strided-linear": 86.78, "perceptron-relu": 85.22,
    "perceptron": 87.71, "perceptron-no-bias-relu": 84.71, "perceptron-no-bias": 85.11, "nn-4-relu-1-relu": 85.45,
    "nn-4-relu-1": 86.40, "nn-4-1": 87.29, "nn-z-relu": 83.87, "nn-z": 84.37, "nn-field-relu": 84.23,
    "nn-field": 85.28, "nn-tensor-relu": 81.04, "nn-tensor": 80.93,
}  # fmt: skip
_TABLE_3 = {
    "average": 75.40, "max": 75.36, "strided": 77.53, "stochastic": 75.66, "mixed": 75.90, "dpp": 75.56,
    "gated": 76.03, "gfgp": 75.81, "half-gauss": 76.74, "isp-gauss": 76.85, "perceptron": 76.06, "nn-4-1": 76.21,
    "nn-16-1": 77.14,
}  # fmt: skip
_TABLE_4 = {"average": 84.47, "max": 86.01, "strided": 87.84, "perceptron": 86.13, "nn-4-1": 87.89}
_GLOBAL = {"perceptron & global": ({"pool": "perceptron", "init": "pattern", "global_perceptron": True}, 76.37)}
_TABLE_5 = {
    "max & transposed": ({"pool": "max", "upscale": "transposed"}, 85.15),
    "perceptron & transposed": ({"pool": "perceptron", "upscale": "transposed", "init": "pattern"}, 86.36),
    "perceptron & perceptron": ({"pool": "perceptron", "upscale": "perceptron", "init": "pattern"}, 87.62),
}
_ORDERS: dict[str, tuple[dict[str, Any], float | None]] = {"square 111": ({"order": 1, "fields": None}, 91.6)} | {
    f"dynamic {''.join(map(str, orders))}": ({"order": orders, "fields": "dynamic"}, 95.7 if max(orders) == 1 else None)
    for orders in product((1, 2), repeat=3)
}

EXPERIMENTS = {
    "table1": Experiment(
        "Perceptrons that start as average pooling",
        "cifar10",
        "net_a",
        _pools("average", _TABLE_1),
        "means of 5 runs",
        5,
        _CIFAR10,
        _SHORT,
    ),
    "table2": Experiment(
        "Perceptrons, their activations and their sharing",
        "cifar10",
        "net_a",
        _pools("pattern", _TABLE_2),
        "the best of 10 runs",
        10,
        _CIFAR10,
        _SHORT,
    ),
    "table3": Experiment(
        "Perceptrons and their rivals",
        "cifar100",
        "net_b",
        _pools("pattern", _TABLE_3) | _GLOBAL,
        "the best of 3 runs",
        3,
        _CIFAR100,
        _SHORT,
    ),
    "table4": Experiment(
        "Equal initial weights and batches",
        "cifar10",
        "net_c",
        _pools("pattern", _TABLE_4),
        "the best of 4 runs",
        4,
        _CIFAR10,
        _SHORT,
    ),
    "table5": Experiment(
        "Pooling and upscaling for segmentation",
        "voc2012",
        "net_d",
        _TABLE_5,
        "pixel accuracies",
        1,
        _VOC,
        replace(SEGMENTATION, epochs=5),
    ),
    "nemkov": Experiment(
        "Which of C1, C2 and C3 are second order",
        "smallnorb",
        "lenet_norb",
        _ORDERS,
        "means of 15 runs; its best combination of orders reaches about 97.7%",
        15,
        NORB,
        replace(NORB, epochs=4),
    ),
}
