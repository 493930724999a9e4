"""What the engine asks of NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hubel import _core

if TYPE_CHECKING:
    from hubel._core import Tensor


def is_16_bit(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "u" and array.dtype.itemsize == 2


def engine_array(data: Any, keep_16_bits: bool = False) -> NDArray[Any]:
    """Any array or nested list of real numbers, as native float32, int64 or uint8."""
    if hasattr(data, "is_floating_point"):
        # PyTorch's tensors reach NumPy only from the CPU, without gradients, and not as bfloat16.
        data = data.detach().cpu().float() if data.is_floating_point() else data.cpu()
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        data = np.from_dlpack(data)
    array = np.asarray(data)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"expected real numbers, got {array.dtype.name} values in a {type(data).__name__}")
    if np.ma.is_masked(data):
        raise TypeError("expected plain numbers, got an array with masked values; fill them first")
    if keep_16_bits and is_16_bit(array):
        return array
    is_integer = array.dtype.kind in "iu"
    return array.astype(np.uint8 if array.dtype == np.uint8 else np.int64 if is_integer else np.float32, order="C")


def from_dlpack(source: Any) -> Tensor:
    """Copy an array of any library that speaks DLPack."""
    return _core.tensor(source)


def tensor_text(x: Tensor) -> str:
    """A tensor's repr."""
    if _core.is_tracing():
        return f"tensor(traced, shape={x.shape})"
    values = np.array2string(x.numpy(), separator=", ", prefix="tensor(", precision=4)
    dtype = ", dtype=uint8" if x.dtype == np.uint8 else ""
    return f"tensor({values}{dtype}{', requires_grad=True' if x.requires_grad else ''})"
