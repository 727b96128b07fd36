"""The type of an immutable array value."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

Shape = tuple[int, ...]

BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
COMPLEX64 = np.dtype(np.complex64)
COMPLEX128 = np.dtype(np.complex128)


class Typed(Protocol):
    """Anything with a shape and a dtype: a value, a graph's variable or an `ArrayType`."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype: ...


class ArrayType(NamedTuple):
    """A shape and a dtype. A value is never weakly typed: only a `TracedScalar` can be."""

    shape: Shape
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def type_of(value: Typed) -> ArrayType:
    return ArrayType(value.shape, value.dtype)


def is_differentiable(dtype: np.dtype) -> bool:
    return dtype in (FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)


def is_supported(dtype: np.dtype) -> bool:
    """Whether primitives compute in `dtype`. NumPy alone has the extended precisions."""
    return dtype.kind in "biufc" and real_dtype(dtype).itemsize <= 8


def real_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of a complex number's parts. Any other dtype stays."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def complex_dtype(dtype: np.dtype) -> np.dtype:
    """The narrowest complex dtype that holds `dtype`."""
    return np.promote_types(dtype, COMPLEX64)


def full(shape: Shape, fill: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """A constant that takes one element of memory, whatever its shape."""
    element = np.array(fill, dtype)
    return np.ndarray(shape, element.dtype, element, 0, (0,) * len(shape)) if shape else element


def zeros(like: Typed) -> np.ndarray:
    return full(like.shape, 0, like.dtype)


def compact(array: np.ndarray) -> np.ndarray:
    """`array` with each broadcast axis cut to length one."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
