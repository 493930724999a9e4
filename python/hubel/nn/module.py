"""The base class of layers and networks."""

from __future__ import annotations

import reprlib
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from hubel import _core
from hubel._core import Module as EngineModule
from hubel._core import Tensor
from hubel.nn._tracing import Watch, compiling, flatten, outside_random_state
from hubel.text import full_type_name
from hubel.user_code import signature_of

if TYPE_CHECKING:
    from hubel._core import TensorLike


class Parameter(Tensor):
    """A tensor that a module registers as trainable when it becomes the module's attribute."""

    def __init__(self, data: TensorLike, requires_grad: bool = True) -> None:
        super().__init__(data, np.float32, requires_grad)


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """A layer or a network. Subclass it, set layers and parameters as attributes, and write `forward`.

    `Trainer` and `compile` trace `forward` and replay the trace. Changing an attribute makes a trainer trace
    again; changing a global or another object that `forward` reads does not, so call `touch` after that.
    """

    _core: EngineModule
    _parts: dict[str, Module | Tensor]
    # A function and its arguments, which make a fresh `_core` of this kind.
    _recipe: tuple[Any, ...]
    _runs_in_engine: bool

    def __init__(self) -> None:
        self._become("Module")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the module's output. Call the module itself, not this method."""
        outputs = self._core.forward(self._in_order(args, kwargs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._runs_in_engine:
            outputs = self._core.call(self._in_order(args, kwargs))
            return outputs[0] if len(outputs) == 1 else tuple(outputs)
        results = []
        tracing = _core.is_tracing()
        inputs: list[Tensor] = [] if tracing else [arg for arg in args if isinstance(arg, Tensor)]

        def body() -> list[Tensor]:
            # Here the default device is this module's.
            result, outputs = self.forward(*_arrays_as_tensors(args), **kwargs), list[Tensor]()
            results.append(flatten(result, outputs) if tracing else result)
            return outputs

        if tracing:
            args = _arrays_as_tensors(args)
            # A part that replaces this one in a model gets the inputs by their places alone.
            bound = signature_of(self.forward).bind(*args, **kwargs) if kwargs else None
            flatten((bound.args, bound.kwargs) if bound else args, inputs)
        outputs = self._core.run(inputs, body)
        return results[0](iter(outputs)) if tracing else results[0]

    # The engine's side

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The engine takes tensors by their places, which have PyTorch's names."""
        if not kwargs:
            return list(args)
        names = ("input", "target")[len(args) : len(args) + len(kwargs)]
        if set(names) != set(kwargs):
            raise TypeError(
                f"{self._type_name()} takes its tensors in order, or as 'input' and 'target'; "
                f"got {len(args)} in order and {list(kwargs)}"
            )
        return [*args, *(kwargs[name] for name in names)]

    def _become(self, kind: str, *arguments: Any) -> None:
        """Make the engine's layer of this kind, and take over its parts."""
        self._adopt(_make_layer(kind, arguments), (_make_layer, kind, arguments), {})

    def _adopt(self, core: EngineModule, recipe: tuple[Any, ...], wrapped: dict[int, Any]) -> None:
        self.__dict__.update(_core=core, _recipe=recipe, _parts={})
        for name, part in core.parts():
            key = hash(part) if isinstance(part, Tensor) else id(part)
            if key not in wrapped:
                wrapped[key] = part if isinstance(part, Tensor) else self._wrap_child(part, wrapped)
            self._parts[name] = wrapped[key]
        self._connect()

    @classmethod
    def _round(cls, core: EngineModule, wrapped: dict[int, Any], *more: Any) -> Self:
        """The Python side of a layer that the engine made. Its settings and `more` are its maker's arguments."""
        layer = cls.__new__(cls)
        arguments = (*(value for _, value in core.settings), *more)
        layer._adopt(core, (_make_layer, core.type_name, arguments), wrapped)
        return layer

    def _wrap_child(self, core: EngineModule, wrapped: dict[int, Any]) -> Module:
        """The Python module for a child that the engine made."""
        raise TypeError(f"{type(self).__name__} has no children of the engine's making")

    def _connect(self) -> None:
        """Tell the engine this module's name, and how to reach a forward pass written in Python."""
        in_engine = type(self).forward is Module.forward and "forward" not in self.__dict__
        self.__dict__["_runs_in_engine"] = in_engine
        # Weak, since Python's collector cannot see a cycle that passes through the engine.
        reference = weakref.ref(self)
        self._core.specialise(self._type_name(), None if in_engine else lambda inputs: _forward(reference(), inputs))

    def _type_name(self) -> str:
        return type(self).__name__

    def touch(self) -> None:
        """Make trainers trace this module again."""
        self._core.touch()

    # Attributes

    def __getattr__(self, name: str) -> Any:
        if "_core" not in self.__dict__:
            raise AttributeError(f"{type(self).__name__} has no '{name}'; did its __init__ call super().__init__()?")
        if name in self._parts:
            return self._parts[name]
        settings = dict(self._core.settings)
        if settings and name in ("weight", "square_weight", "bias", "running_mean", "running_var", "pos_weight"):
            return None
        if name in settings:
            value = settings[name]
            return tuple(value) if isinstance(value, list) else value
        raise AttributeError(f"'{self._type_name()}' has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        if "_core" not in self.__dict__:
            if isinstance(value, Module | Parameter):
                raise AttributeError(f"call super().__init__() before setting '{name}'")
            object.__setattr__(self, name, value)
        elif self._parts.get(name, self) is value:
            return
        elif isinstance(value, Module):
            self.add_module(name, value)
        elif isinstance(value, Parameter) or (isinstance(value, Tensor) and value.is_parameter):
            self.register_parameter(name, value)
        elif name in self._parts:
            self._replace_part(name, value)
        elif name in dict(self._core.settings):
            if not np.all(np.asarray(value) == getattr(self, name)):
                self._core.set_setting(name, value if isinstance(value, int | float) else float("nan"))
        else:
            object.__setattr__(self, name, value)
            self._connect() if name == "forward" else self.touch()

    def _replace_part(self, name: str, value: Any) -> None:
        old = self._parts[name]
        if value is None:
            delattr(self, name)
            self.__dict__[name] = None
        elif isinstance(old, Module) or old.is_parameter:
            expected = "a Module" if isinstance(old, Module) else "an nn.Parameter"
            raise TypeError(f"'{name}' must be {expected} or None, got {type(value).__name__}")
        elif _core.is_tracing():
            old.copy_(value)
        else:
            self.register_buffer(name, value)

    def __delattr__(self, name: str) -> None:
        if self._parts.pop(name, None) is None:
            object.__delattr__(self, name)
        self._core.remove(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._parts, *dict(self._core.settings)})

    def _keep(self, name: str, part: Module | Tensor | None) -> None:
        self.__dict__.pop(name, None)
        if part is None:
            self._parts.pop(name, None)
            self._core.remove(name)
            self.__dict__[name] = None
        else:
            self._parts[name] = part

    def register_parameter(self, name: str, param: Tensor | None) -> None:
        """Add a trainable tensor, or replace one."""
        if param is not None:
            self._core.register_tensor(name, param, True)
        self._keep(name, param)

    def register_buffer(self, name: str, tensor: TensorLike | None) -> None:
        """Add state that is saved but not trained, or replace it."""
        buffer = None if tensor is None else _core.tensor(tensor)
        if buffer is not None:
            self._core.register_tensor(name, buffer, False)
        self._keep(name, buffer)

    def add_module(self, name: str, module: Module) -> None:
        """Add a child, or replace one."""
        if not isinstance(module, Module):
            raise TypeError(f"'{name}' must be a hubel.nn.Module, got {full_type_name(module)}")
        self._core.add_module(name, module._core)
        self._keep(name, module)

    # Parts

    def _find(self, path: str) -> Any:
        part: Any = self
        for name in path.split(".") if path else ():
            if name not in getattr(part, "_parts", ()):
                raise ValueError(f"{self._type_name()} has nothing at '{path}'")
            part = part._parts[name]
        return part

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path, such as "body.4"."""
        module = self._find(target)
        if not isinstance(module, Module):
            raise ValueError(f"'{target}' is a tensor, not a module")
        return module

    def set_submodule(self, target: str, module: Module) -> None:
        """Replace the module at a dotted path."""
        self.get_submodule(target)
        parent, _, name = target.rpartition(".")
        self.get_submodule(parent).add_module(name, module)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return iter([(name, part) for name, part in self._parts.items() if isinstance(part, Module)])

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module under "", and each module below it once."""
        return iter([(path, self._find(path)) for path in ["", *self._core.module_paths()]])

    def named_parameters(self, recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return iter([(path, self._find(path)) for path in self._core.parameter_paths(recurse)])

    def named_buffers(self, recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return iter([(path, self._find(path)) for path in self._core.buffer_paths(recurse)])

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_parameters(recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_buffers(recurse))

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """Copies of all parameters and buffers, under PyTorch's keys."""
        return self._core.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, TensorLike], strict: bool = True) -> IncompatibleKeys:
        """Load everything or nothing. One error lists all missing, unexpected and misshapen keys."""
        return IncompatibleKeys(*self._core.load_state_dict(state_dict, strict))

    # Modes

    @property
    def training(self) -> bool:
        return self._core.training

    @training.setter
    def training(self, mode: bool) -> None:
        self._core.set_modes(mode, self._core.frozen)

    def train(self, mode: bool = True) -> Self:
        self._core.set_modes(mode, self._core.frozen)
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def freeze(self) -> Self:
        """Keep all weights and running statistics as they are. Batch norm then uses the latter."""
        self._core.freeze(True)
        return self

    def unfreeze(self) -> Self:
        """Undo `freeze`."""
        self._core.freeze(False)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """As in PyTorch, this leaves running statistics running; `freeze` stops them too."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self) -> None:
        self._core.zero_grad()

    def to(self, device: str) -> Self:
        """Move the parameters and buffers to "cpu", "cuda" or "cuda:N". Optimisers follow by themselves."""
        self._core.to(str(device))
        return self

    def cuda(self) -> Self:
        return self.to("cuda")

    def cpu(self) -> Self:
        return self.to("cpu")

    # Descriptions and copies

    def summary(self, *example: TensorLike) -> str:
        """A table of each layer's output shape and parameter count, for inputs like these."""
        return self._core.summary(example)

    def __repr__(self) -> str:
        return repr(self._core)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in self.__dict__.items() if name not in ("_core", "_rebuild", "_watch")}
        buffers = {name for name, part in self._parts.items() if isinstance(part, Tensor) and not part.is_parameter}
        return state | {"_core": (self._core.settings, self._core.training, self._core.frozen, buffers)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        settings, training, frozen, buffers = state["_core"]
        make, *arguments = state["_recipe"]
        random_state = _core.get_rng_state()
        core = make(*arguments)
        _core.set_rng_state(random_state)
        self.__dict__.update(state, _core=core, _parts=dict(state["_parts"]))
        for name, _ in core.parts():
            core.remove(name)
        for name, part in self._parts.items():
            if isinstance(part, Module):
                core.add_module(name, part._core)
            else:
                core.register_tensor(name, part, name not in buffers)
        for (name, value), (_, made) in zip(settings, core.settings, strict=True):
            if isinstance(value, float) and value != made:
                core.set_setting(name, value)
        core.set_modes(training, frozen)
        self._connect()


def _arrays_as_tensors(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(_core.tensor(value) if isinstance(value, np.ndarray) else value for value in values)


def _make_layer(kind: str, arguments: tuple[Any, ...]) -> EngineModule:
    try:
        return _core.make_layer(kind, arguments)
    except TypeError as error:
        reason = "an argument has the wrong type" if "incompatible function arguments" in str(error) else error
        raise TypeError(f"{kind}: {reason}; got {reprlib.repr(list(arguments))}") from None


def _forward(module: Module | None, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The engine's way into a Python forward pass."""
    assert module is not None, "a parent or a trainer keeps each module alive"

    before = None
    if _core.is_tracing():
        attributes = [value for part in module.modules() for name, value in vars(part).items() if name != "_parts"]
        before = outside_random_state(attributes)
        module.__dict__["_watch"] = Watch(attributes)
    outputs: list[Tensor] = []
    # A loss that is written in Python gets the outputs nested in the same way.
    module.__dict__["_rebuild"] = flatten(module.forward(*inputs), outputs)
    if before is not None and before != outside_random_state(attributes):
        # A trace holds one outcome of those draws, so it can serve one step only.
        if compiling.get():
            raise ValueError("forward draws random numbers from Python or NumPy, which a model cannot; use hubel.rand")
        module.touch()
    return outputs
