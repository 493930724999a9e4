"""Modules that hold other modules."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, overload

from hubel.nn.module import Module


class Indexed(Module):
    """A module whose children can be reached and replaced by their positions."""

    def __len__(self) -> int:
        return len(list(self.children()))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Module]:
        return self.children()

    def __getitem__(self, index: int) -> Module:
        return list(self.children())[index]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(list(self.named_children())[index][0], module)


class ModuleList(Indexed):
    """A list of modules, registered under "0", "1" and so on. It has no forward pass."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        super().__init__()
        for index, module in enumerate(modules):
            self.add_module(str(index), module)

    def __bool__(self) -> bool:
        return bool(self._parts)

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> ModuleList: ...
    def __getitem__(self, index: int | slice) -> Module:
        return self._holding(list(self.named_children())[index]) if isinstance(index, slice) else list(self)[index]

    def _holding(self, children: list[tuple[str, Module]]) -> ModuleList:
        return ModuleList(module for _, module in children)

    def append(self, module: Module) -> Self:
        index = len(self._parts)
        while str(index) in self._parts:
            index += 1
        self.add_module(str(index), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in modules:
            self.append(module)
        return self


class Sequential(ModuleList):
    """Runs its modules one after another. One dict gives them names instead of numbers."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        for index, entry in enumerate(modules):
            for name, module in entry.items() if isinstance(entry, Mapping) else [(str(index), entry)]:
                self.add_module(name, module)

    def _holding(self, children: list[tuple[str, Module]]) -> ModuleList:
        return Sequential(dict(children))

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
