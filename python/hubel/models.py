"""The networks of the papers. `pool` is a name in `hubel.pooling.POOLS`, or a function like those."""

from __future__ import annotations

from collections.abc import Callable

from hubel import nn
from hubel.pooling import Pool, find_pool

InputShape = tuple[int, int, int]


def _stage(inputs: int, maps: int, depth: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for index in range(depth):
        layers += [
            nn.Conv2d(maps if index else inputs, maps, 3, padding=1, bias=False),
            nn.BatchNorm2d(maps),
            nn.ReLU(),
        ]
    return layers


def _dense_head(maps: int, input_shape: InputShape, shrink: int, classes: int) -> list[nn.Module]:
    _, height, width = input_shape
    if min(height, width) < shrink:
        raise ValueError(f"this network needs images of at least {shrink} x {shrink}, got {height} x {width}")
    features = maps * (height // shrink) * (width // shrink)
    return [nn.Flatten(), nn.Linear(features, 256), nn.ReLU(), nn.Linear(256, classes)]


def net_a(pool: str | Pool = "perceptron", classes: int = 10, input_shape: InputShape = (3, 32, 32)) -> nn.Sequential:
    """Two stages of two convolutions with batch norm, of 64 and 128 channels, and two dense layers."""
    make = find_pool(pool)
    body = [*_stage(input_shape[0], 64, 2), make(64, 2), *_stage(64, 128, 2), make(128, 2)]
    return nn.Sequential(*body, *_dense_head(128, input_shape, 4, classes))


def net_b(pool: str | Pool = "perceptron", classes: int = 100, input_shape: InputShape = (3, 32, 32)) -> nn.Sequential:
    """Three stages of three convolutions with batch norm, of 96, 192 and 192 channels, and a global average."""
    make = find_pool(pool)
    body = [*_stage(input_shape[0], 96, 3), make(96, 2), *_stage(96, 192, 3), make(192, 2), *_stage(192, 192, 3)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(192, classes))


def net_c(pool: str | Pool = "perceptron", classes: int = 10, input_shape: InputShape = (3, 32, 32)) -> nn.Sequential:
    """Three pooled convolutions of 64, 128 and 256 channels without batch norm, and two dense layers."""
    make = find_pool(pool)
    body: list[nn.Module] = []
    for inputs, maps in ((input_shape[0], 64), (64, 128), (128, 256)):
        body += [nn.Conv2d(inputs, maps, 3, padding=1), nn.ReLU(), make(maps, 2)]
    return nn.Sequential(*body, *_dense_head(256, input_shape, 8, classes))


MODELS: dict[str, Callable[..., nn.Module]] = {"net_a": net_a, "net_b": net_b, "net_c": net_c}
