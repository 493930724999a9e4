"""Models: networks compiled for inference, and their files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hubel import _core
from hubel._core import Port, Prediction, Preprocess, Profile
from hubel.nn._tracing import compiling
from hubel.nn.containers import Indexed
from hubel.nn.module import Module
from hubel.text import full_type_name

if TYPE_CHECKING:
    from hubel._core import TensorLike

_PIXEL_BYTES_AT_ONCE = 64 << 20


class Model:
    """A network with its own copy of the weights, from `compile` or `load`. Threads may share one."""

    def __init__(self, core: _core.Model) -> None:
        self._core = core

    def __call__(self, *inputs: TensorLike) -> Any:
        """Run the network on (N, C, H, W) floats. Several outputs come as a tuple."""
        outputs = self._core.call(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def predict(self, images: Any) -> list[Prediction]:
        """Run the stored preprocessing and the network, and give one prediction for each image.

        `images` is a path, a Pillow image, an 8-bit array of one image or of a batch, or a list of those.
        """
        from hubel.images import Pixels, as_arrays

        shape = self.inputs[0].shape if self.inputs else ()
        predictions: list[Prediction] = []
        waiting: list[Pixels] = []
        waiting_bytes = 0
        for pixels in as_arrays(images, shape[1] if len(shape) > 1 else 0):
            waiting.append(pixels)
            waiting_bytes += pixels.nbytes
            if waiting_bytes > _PIXEL_BYTES_AT_ONCE or len(waiting) == 256:
                predictions += self._core.predict(waiting)
                waiting, waiting_bytes = [], 0
        return predictions + self._core.predict(waiting)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file with the graph, the weights, the preprocessing and the class names."""
        self._core.save(path)

    def to_bytes(self) -> bytes:
        """What `save` would write."""
        return self._core.to_bytes()

    def to(self, device: str) -> Model:
        """The same model on "cpu" or "cuda". This one stays where it is."""
        return Model(self._core.to(str(device)))

    def with_settings(self, preprocess: Preprocess | None = None, classes: Sequence[str] | None = None) -> Model:
        """The same network with other preprocessing or class names."""
        names = self.classes if classes is None else [str(name) for name in classes]
        return Model(self._core.with_settings(preprocess or self.preprocess, names))

    @property
    def device(self) -> str:
        return self._core.device

    def to_module(self) -> LoadedModule:
        """A trainable copy, whose parts can be frozen or replaced by their paths."""
        return LoadedModule(self, self._core.to_module(), {})

    @property
    def inputs(self) -> list[Port]:
        return self._core.inputs

    @property
    def outputs(self) -> list[Port]:
        return self._core.outputs

    @property
    def preprocess(self) -> Preprocess:
        return self._core.preprocess

    @property
    def classes(self) -> list[str]:
        return self._core.classes

    def summary(self) -> str:
        """A table of the layers, for the example's shapes."""
        return self._core.summary()

    def profile(self, *inputs: TensorLike, repeats: int = 10) -> Profile:
        """Time each kernel for these inputs."""
        return self._core.profile(inputs, repeats)

    def __repr__(self) -> str:
        return f"Model({', '.join(map(repr, self.inputs))} -> {', '.join(map(repr, self.outputs))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_bytes, (self.to_bytes(), self.device)

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return self


class LoadedModule(Indexed):
    """A part of `Model.to_module()`. Its forward pass replays the model's graph with the parts it has now."""

    def __init__(self, model: Model, core: _core.Module, wrapped: dict[int, Any]) -> None:
        self._adopt(core, (_bare_module, model, _core.Model.number_of(core)), wrapped)

    def _wrap_child(self, core: _core.Module, wrapped: dict[int, Any]) -> Module:
        return LoadedModule(self._recipe[1], core, wrapped)

    def _type_name(self) -> str:
        return self._core.type_name


def _bare_module(model: Model, number: int) -> _core.Module:
    return model._core.bare_module(number)


def _load_bytes(contents: bytes, device: str = "cpu") -> Model:
    return Model(_core.load_bytes(contents)).to(device)


def compile(
    module: Module,
    example: TensorLike | tuple[TensorLike, ...],
    preprocess: Preprocess | None = None,
    classes: Sequence[str] | None = None,
) -> Model:
    """Trace a module on an input like `example`, or on a tuple of inputs, and copy its weights.

    The batch, height and width stay open. `preprocess` is what `predict` applies; the default is pixel / 255.
    """
    if not isinstance(module, Module):
        raise TypeError(f"expected a hubel.nn.Module, got {full_type_name(module)}")
    inputs = example if isinstance(example, tuple) else (example,)
    names = [] if classes is None else [str(name) for name in classes]
    token = compiling.set(True)
    try:
        return Model(_core.compile(module._core, inputs, preprocess or Preprocess(), names))
    finally:
        compiling.reset(token)


def load(path: str | os.PathLike[str], device: str | None = None) -> Model:
    """Open a model file. A damaged, foreign or newer file is refused, and loading runs no code from it."""
    model = Model(_core.load(path))
    return model if device is None else model.to(device)
