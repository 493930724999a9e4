"""The pooling layers in a given network: replacing them, and reading what they learned."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from hubel import _core, nn
from hubel.pooling import Pool, Site, make_pool

if TYPE_CHECKING:
    from hubel._core import Tensor, TensorLike


_POOLING_LAYERS = {"MaxPool2d", "AvgPool2d", "PerceptronPool", "MLPPool", "StochasticPool", "MixedPool", "GatedPool"}
_POOLING_LAYERS |= {"DetailPreservingPool", "GuidedPool", "HalfGaussPool", "ISPGaussPool"}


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


def replace_pooling[M: nn.Module](net: M, name: Pool, example: TensorLike | None = None, init: str = "auto") -> M:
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
