"""SGD, Adam, AdamW and Muon. Arguments, defaults and formulas follow PyTorch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from hubel import _core
from hubel._core import Tensor
from hubel.text import full_type_name

if TYPE_CHECKING:
    from hubel._core import TensorLike

Params = Iterable[Tensor] | Iterable[Mapping[str, Any]]


class ParamGroup(MutableMapping[str, Any]):
    """One group's "params" and settings. A changed setting holds from the next step on."""

    def __init__(self, core: _core.Optimizer, index: int, params: list[Tensor], settings: Iterable[str]) -> None:
        self._core, self._index, self._settings = core, index, list(settings)
        self._others: dict[str, Any] = {"params": tuple(params)}

    def __getitem__(self, key: str) -> Any:
        return getattr(self._core.get_group(self._index), key) if key in self._settings else self._others[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "params":
            raise ValueError("a group's parameters are fixed; use add_param_group")
        if key in self._settings:
            group = self._core.get_group(self._index)
            setattr(group, key, value)
            self._core.set_group(self._index, group)
        else:
            self._others[key] = value

    def __delitem__(self, key: str) -> None:
        del self._others[key]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._others, *self._settings])

    def __len__(self) -> int:
        return len(self._others) + len(self._settings)

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={self[key]}" for key in self._settings)
        return f"{len(self['params'])} parameters: {settings}"


class Optimizer:
    """Updates parameters by their gradients, each at its own `lr_factor` and `decay_factor`.

    `params` holds tensors, or dicts with "params" and the settings in which that group differs.
    """

    def __init__(self, kind: str, params: Params, **defaults: Any) -> None:
        if isinstance(params, Tensor):
            raise TypeError("expected a list of parameters, got one tensor")
        entries: list[Any] = list(params)
        groups = entries if entries and isinstance(entries[0], Mapping) else [{"params": entries}]
        self.defaults = defaults
        self.param_groups: list[ParamGroup] = []
        first = _core.ParamGroup()
        for key, value in defaults.items():
            setattr(first, key, value)
        tensors = _tensors_of(groups[0])
        self._core = _core.Optimizer(kind, first, tensors)
        self._describe_group(groups[0], tensors)
        for group in groups[1:]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add {"params": ...} with any settings that differ from the defaults."""
        tensors = _tensors_of(param_group)
        self._core.add_group(tensors)
        self._describe_group(param_group, tensors)

    def _describe_group(self, given: Mapping[str, Any], tensors: list[Tensor]) -> None:
        group = ParamGroup(self._core, len(self.param_groups), tensors, self.defaults)
        self.param_groups.append(group)
        group.update({key: value for key, value in given.items() if key != "params"})
        self._core.check()

    def step(self) -> None:
        """Update each parameter that has a gradient. If one is not finite, raise and change nothing."""
        self._core.step()

    def zero_grad(self, set_to_none: bool = True) -> None:
        if set_to_none:
            return self._core.zero_grad()
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None if parameter.grad is None else _core.zeros_like(parameter)

    def state_dict(self) -> dict[str, Tensor]:
        """The groups' settings, and each parameter's moments and step count by its position."""
        return self._core.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, TensorLike]) -> None:
        self._core.load_state_dict(state_dict)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'; '.join(map(repr, self.param_groups))})"


def _tensors_of(group: Mapping[str, Any]) -> list[Tensor]:
    tensors = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected Hubel's tensors as parameters, got {full_type_name(tensor)}")
    return tensors


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            "SGD", params, lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay, nesterov=nesterov
        )


class Adam(Optimizer):
    """Adam. Weight decay is added to the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__("Adam", params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)


class AdamW(Optimizer):
    """Adam with weight decay that shrinks the weights directly."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__("AdamW", params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)


class Muon(Optimizer):
    """Momentum whose step for each weight is orthogonalised, as a matrix with a row for each output.

    Parameters with one axis, and groups whose "ns_steps" is 0, take SGD's steps.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        *,
        eps: float = 1e-7,
        ns_steps: int = 5,
    ) -> None:
        settings = {"momentum": momentum, "nesterov": nesterov, "eps": eps, "ns_steps": ns_steps}
        super().__init__("Muon", params, lr=lr, weight_decay=weight_decay, **settings)
