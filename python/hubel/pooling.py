"""The poolings by name, for the model zoo and the command line."""

from __future__ import annotations

from collections.abc import Callable

from hubel import nn

# From the number of channels and the window's side to a layer.
Pool = Callable[[int, int], nn.Module]

POOLS: dict[str, Pool] = {
    "max": lambda channels, window: nn.MaxPool2d(window),
    "average": lambda channels, window: nn.AvgPool2d(window),
    "strided": lambda channels, window: nn.Sequential(nn.Conv2d(channels, channels, window, window), nn.ReLU()),
    "perceptron": lambda channels, window: nn.PerceptronPool(window),
    "nn-4-1": lambda channels, window: nn.MLPPool(4, window),
    "nn-16-1": lambda channels, window: nn.MLPPool(16, window),
}


def find_pool(pool: str | Pool) -> Pool:
    if not isinstance(pool, str):
        return pool
    if pool.lower() not in POOLS:
        raise ValueError(f"unknown pooling {pool!r}; choose from {', '.join(POOLS)}")
    return POOLS[pool.lower()]
