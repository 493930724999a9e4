"""The settings of the engine's immutable values, as `dataclasses` gives them for Python's."""

from typing import Any

from hubel._core import Augment, Preprocess


def settings_of[Value: (Augment, Preprocess)](value: Value) -> dict[str, Any]:
    """The arguments that make it again."""
    return {name: getattr(value, name) for name, part in vars(type(value)).items() if isinstance(part, property)}


def with_changes[Value: (Augment, Preprocess)](value: Value, **changes: Any) -> Value:
    return type(value)(**settings_of(value) | changes)
