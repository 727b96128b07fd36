"""How NumPy's dtypes are held in tensors, and the copies that change a dtype or a layout.

PyTorch has almost no kernels for unsigned integers wider than a byte, so those are held as the
signed integers with the same bits. Most arithmetic cannot tell the difference.
"""

import numpy as np
import torch
from torch import Tensor


def is_held_as_signed(dtype: np.dtype) -> bool:
    return dtype.kind == "u" and dtype.itemsize > 1


def held_as(dtype: np.dtype, has_float64: bool) -> np.dtype:
    """The dtype of the tensor that holds an array of `dtype`."""
    if is_held_as_signed(dtype):
        return np.dtype(f"i{dtype.itemsize}")
    narrower = {} if has_float64 else {"float64": "float32", "complex128": "complex64"}
    return np.dtype(narrower.get(dtype.name, dtype.name))


def dense_copy(x: Tensor) -> Tensor:
    return torch.clone(x, memory_format=torch.contiguous_format)


def converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else torch.ops.aten._to_copy(x, dtype=dtype)


def comparable(x: Tensor, dtype: np.dtype) -> Tensor:
    """A tensor that PyTorch orders as NumPy orders `x` in `dtype`. For an unsigned integer that is
    held as signed, this flips the top bit, so applying it twice gives `x` back."""
    return torch.bitwise_xor(x, -(1 << (8 * dtype.itemsize - 1))) if is_held_as_signed(dtype) else x


def widened(x: Tensor, dtype: np.dtype) -> Tensor:
    """An unsigned `x` as int64: its value, or for uint64 its bits."""
    wide = converted(x, torch.int64)
    return wide if dtype.itemsize == 8 else torch.bitwise_and(wide, (1 << 8 * dtype.itemsize) - 1)
