"""The poolings by name, for the model zoo, the command line and the experiments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hubel import nn

Pair = tuple[int, int]


@dataclass(frozen=True)
class Site:
    """A pooling's place in a network. The channels and the input's size are 0 where they are unknown."""

    channels: int
    window: Pair
    stride: Pair
    padding: Pair = (0, 0)
    input_size: Pair = (0, 0)

    @property
    def geometry(self) -> tuple[Pair, Pair, Pair]:
        return self.window, self.stride, self.padding


# A name in POOLS, or a function from the number of channels and the window's side to a layer.
Pool = str | Callable[[int, int], nn.Module]
Maker = Callable[[Site, str], nn.Module]


def _perceptron(**options: Any) -> Maker:
    def make(site: Site, init: str) -> nn.Module:
        where: dict[str, Any] = {"padding": site.padding, "channels": site.channels, "input_size": site.input_size}
        return nn.PerceptronPool(site.window, site.stride, init=init, **where, **options)

    return make


def _stack(hidden: int, **options: Any) -> Maker:
    return lambda site, init: nn.MLPPool(hidden, site.window, site.stride, padding=site.padding, init=init, **options)


def _gated(site: Site, init: str) -> nn.Module:
    # The paper's windows are 3 x 3. On even sizes they give as many outputs as 2 x 2 ones.
    halves = site.geometry == ((2, 2), (2, 2), (0, 0)) and all(side and side % 2 == 0 for side in site.input_size)
    return nn.GatedPool(3, 2, 1) if halves else nn.GatedPool(*site.geometry)


# Each takes the site and, for perceptrons, the initialisation.
POOLS: dict[str, Maker] = {
    "max": lambda site, _: nn.MaxPool2d(*site.geometry),
    "average": lambda site, _: nn.AvgPool2d(*site.geometry),
    "strided": lambda site, _: nn.Sequential(nn.Conv2d(site.channels, site.channels, *site.geometry), nn.ReLU()),
    "strided-linear": lambda site, _: nn.Conv2d(site.channels, site.channels, *site.geometry),
    "perceptron": _perceptron(),
    "perceptron-relu": _perceptron(activation="relu"),
    "perceptron-no-bias": _perceptron(bias=False),
    "perceptron-no-bias-relu": _perceptron(bias=False, activation="relu"),
    "nn-4-1": _stack(4),
    "nn-16-1": _stack(16),
    "nn-4-relu-1": _stack(4, activation="relu"),
    "nn-4-relu-1-relu": _stack(4, activation="relu", output_activation="relu"),
    "nn-z": _perceptron(sharing="channel"),
    "nn-z-relu": _perceptron(sharing="channel", activation="relu"),
    "nn-field": _perceptron(sharing="field"),
    "nn-field-relu": _perceptron(sharing="field", activation="relu"),
    "nn-tensor": _perceptron(sharing="tensor"),
    "nn-tensor-relu": _perceptron(sharing="tensor", activation="relu"),
    "stochastic": lambda site, _: nn.StochasticPool(*site.geometry),
    "mixed": lambda site, _: nn.MixedPool(*site.geometry),
    "gated": _gated,
    "dpp": lambda site, _: nn.DetailPreservingPool(*site.geometry),
    "gfgp": lambda site, _: nn.GuidedPool(site.channels, *site.geometry),
    "half-gauss": lambda site, _: nn.HalfGaussPool(site.channels, *site.geometry),
    "isp-gauss": lambda site, _: nn.ISPGaussPool(site.channels, *site.geometry),
}


def find_pool(name: str) -> Maker:
    if name.lower() not in POOLS:
        raise ValueError(f"unknown pooling {name!r}; choose from {', '.join(POOLS)}")
    return POOLS[name.lower()]


def make_pool(pool: Pool, site: Site, init: str = "auto") -> nn.Module:
    return find_pool(pool)(site, init) if isinstance(pool, str) else pool(site.channels, site.window[0])
