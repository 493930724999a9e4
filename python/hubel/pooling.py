"""The poolings by name, for the model zoo, the command line and the experiments."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray

from hubel import _core, nn

if TYPE_CHECKING:
    from hubel._core import Tensor, TensorLike

M = TypeVar("M", bound=nn.Module)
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

_POOLING_LAYERS = {"MaxPool2d", "AvgPool2d", "PerceptronPool", "MLPPool", "StochasticPool", "MixedPool", "GatedPool"}
_POOLING_LAYERS |= {"DetailPreservingPool", "GuidedPool", "HalfGaussPool", "ISPGaussPool"}


def find_pool(name: str) -> Maker:
    if name.lower() not in POOLS:
        raise ValueError(f"unknown pooling {name!r}; choose from {', '.join(POOLS)}")
    return POOLS[name.lower()]


def make_pool(pool: Pool, site: Site, init: str = "auto") -> nn.Module:
    return find_pool(pool)(site, init) if isinstance(pool, str) else pool(site.channels, site.window[0])


class _Probe(nn.Module):
    """Notes the shapes that reach a layer, and that leave it."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.shapes: set[tuple[int, ...]] = set()

    def forward(self, x: Tensor) -> Any:
        y = self.layer(x)
        self.shapes.add(tuple(map(int, (*x.shape[1:], *y.shape[2:]))))
        return y


def _pooling_paths(module: nn.Module, prefix: str = "") -> list[str]:
    paths = []
    for name, child in module.named_children():
        if child._type_name() not in _POOLING_LAYERS:
            paths += _pooling_paths(child, f"{prefix}{name}.")
        elif getattr(child, "units", 1) == 1:
            paths.append(prefix + name)
    return paths


def _site(path: str, probe: _Probe, sizes_are_real: bool) -> Site:
    layer = probe.layer.get_submodule("0") if probe.layer._type_name() == "MLPPool" else probe.layer
    window = getattr(layer, "window", None) or layer.kernel_size
    for _, *sides in probe.shapes:
        counts = [(sides[axis] + 2 * layer.padding[axis] - window[axis]) // layer.stride[axis] + 1 for axis in (0, 1)]
        if (
            counts != sides[2:]
            or getattr(layer, "dilation", (1, 1)) != (1, 1)
            or (getattr(layer, "ceil_mode", False) and not sizes_are_real)
        ):
            raise ValueError(f"cannot replace '{path}': other poolings have neither its ceil_mode nor its dilation")
    channels, sizes = {shape[0] for shape in probe.shapes}, {(shape[1], shape[2]) for shape in probe.shapes}
    size = sizes.pop() if sizes_are_real and len(sizes) == 1 else (0, 0)
    return Site(channels.pop() if len(channels) == 1 else 0, window, layer.stride, layer.padding, size)


def replace_pooling(net: M, name: Pool, example: TensorLike | None = None, init: str = "auto") -> M:
    """Swap each pooling layer of a network, in place, for another with the same window, stride and padding.

    Global and adaptive poolings, and calls of functions such as `max_pool2d`, stay. Only poolings with
    weights for each position need an `example` input. Make the optimiser afterwards.
    """
    probes = {path: _Probe(net.get_submodule(path)) for path in _pooling_paths(net)}
    if not probes:
        raise ValueError("this network has no pooling layer to replace")
    try:
        for path, probe in probes.items():
            net.set_submodule(path, probe)
        if example is not None:
            net.summary(example)
        else:
            # Any large image shows the channels; a dense layer after the poolings may refuse its size.
            first = next(
                (getattr(m, key) for m in net.modules() for key in ("in_channels", "in_maps") if hasattr(m, key)), 1
            )
            with suppress(ValueError, TypeError):
                net.summary(_core.zeros(1, first, 256, 256))
    finally:
        for path, probe in probes.items():
            net.set_submodule(path, probe.layer)
    layers = {}
    for path, probe in probes.items():
        site = _site(path, probe, example is not None)
        try:
            layers[path] = make_pool(name, site, init).train(probe.layer.training)
        except ValueError as error:
            if site.channels and all(site.input_size):
                raise
            advice = "pass an example input" if example is None else "it must see one shape only"
            raise ValueError(f"cannot replace '{path}': {error}; {advice}") from error
    for path, layer in layers.items():
        net.set_submodule(path, layer)
    return net


def learned_windows(network: nn.Module) -> dict[str, NDArray[Any]]:
    """The weights of each perceptron layer's first 16 perceptrons, as (units, height, width), by its path."""
    kinds = ("PerceptronPool", "PerceptronUpscale", "GatedPool")
    layers = {path: layer.weight.numpy() for path, layer in network.named_modules() if layer._type_name() in kinds}
    return {path: weight.reshape(-1, *weight.shape[-2:])[:16] for path, weight in layers.items()}
