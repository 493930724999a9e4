"""Functions that users write."""

import annotationlib
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast


def function_named(given: str) -> Callable[..., Any] | None:
    """What module:function or file.py:function names; None if it is a path or any other name."""
    if not re.fullmatch(r".+:[\w.]+", given) or os.path.exists(given):
        return None
    place, name = given.rsplit(":", 1)
    folder, module = (Path(place).parent, Path(place).stem) if place.endswith(".py") else (Path(), place)
    if str(folder.resolve()) not in sys.path:
        sys.path.insert(0, str(folder.resolve()))
    try:
        found = pkgutil.resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot load '{given}': {error}") from error
    if not callable(found):
        raise ValueError(f"'{given}' is not a function")
    return cast("Callable[..., Any]", found)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations are not evaluated, since they may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=annotationlib.Format.STRING)
