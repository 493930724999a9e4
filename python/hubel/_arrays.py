"""What the engine asks of NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hubel import _core

if TYPE_CHECKING:
    from hubel._core import Tensor


def engine_array(data: Any) -> NDArray[Any]:
    """Any array or nested list of real numbers, as native float32, int64 or uint8."""
    if getattr(data, "requires_grad", False):
        data = data.detach()
    array = np.asarray(data)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"expected real numbers, got {array.dtype.name} values in a {type(data).__name__}")
    if np.ma.is_masked(data):
        raise TypeError("expected plain numbers, got an array with masked values; fill them first")
    is_integer = array.dtype.kind in "iu"
    return array.astype(np.uint8 if array.dtype == np.uint8 else np.int64 if is_integer else np.float32, order="C")


def tensor_text(x: Tensor) -> str:
    """A tensor's repr."""
    if _core.is_tracing():
        return f"tensor(traced, shape={x.shape})"
    values = np.array2string(x.numpy(), separator=", ", prefix="tensor(", precision=4)
    dtype = ", dtype=uint8" if x.dtype == np.uint8 else ""
    return f"tensor({values}{dtype}{', requires_grad=True' if x.requires_grad else ''})"
