"""lg.OneElement: the gradient of reading one element, without the zeros around it."""

from __future__ import annotations

import operator
from collections.abc import Collection

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .. import _primitives as P
from .._core import ArrayType, DeviceLevel, concrete, trees, zeros
from .._core.errors import ArgumentError, ArgumentTypeError, BoundsError, ShapeError
from .._core.typing import Array, ArrayLike, DTypeLike, Function, Operand, ShapeLike, Tree
from .._numpy_api import unwrap, wrap_array
from .boundary import value_of

_NAME = "lg.OneElement"


class OneElement(NDArrayOperatorsMixin):
    """An array that is zero but for one element or row, in constant memory.

    As a cotangent from a custom rule it is added in constant time. `np.asarray` and arithmetic make
    it dense.

    Args:
        value: The element, of shape `shape[len(index):]`.
        index: An integer or a tuple of them. One with fewer entries than there are axes places a
            whole row.
        shape: The shape of the array.

    Example:
        >>> print(np.asarray(lg.OneElement(5.0, 1, (3,))))
        [0. 5. 0.]
    """

    def __init__(self, value: ArrayLike, index: ArrayLike, shape: ShapeLike) -> None:
        self.value, self.index = value, index
        sizes: Operand = shape if isinstance(shape, tuple | list) else (shape,)
        self.shape = tuple(map(operator.index, sizes))
        entries = index if isinstance(index, tuple | list) else (index,)
        if not 0 < len(entries) <= len(self.shape):
            raise BoundsError(f"{_NAME}: the index {index!r} does not fit the shape {self.shape}.")
        positions = [unwrap(entry, _NAME) for entry in entries]
        if any(position.shape or position.dtype.kind not in "iu" for position in positions):
            raise ArgumentTypeError(f"{_NAME}: expected integers as the index, got {index!r}.")
        indices = [
            P.checked_index(i, self.shape[axis], _NAME, axis) for axis, i in enumerate(positions)
        ]
        self._part = P.IndexedCotangent(tuple(indices), value_of(value, _NAME))
        if self._part.value.shape != self.shape[len(indices) :]:
            raise ShapeError(
                f"{_NAME}: expected a value of shape {self.shape[len(indices) :]}, "
                f"got {self._part.value.shape}."
            )
        self.dtype = self._part.value.dtype
        self.ndim = len(self.shape)
        self.size = ArrayType(self.shape, self.dtype).size

    def as_cotangent(self, dtype: np.dtype) -> P.IndexedCotangent:
        """The sparse form in `dtype`, which reverse mode adds in constant time."""
        return self._part._replace(value=P.cast(self._part.value, dtype))

    def dense_on(self, device: DeviceLevel | None) -> Array:
        """The dense array, made on `device`."""
        value, *indices = [P.transfer(x, device) for x in (self._part.value, *self._part.indices)]
        return wrap_array(P.scatter("set", zeros(self), value, indices))

    def __lumigrad_array__(self) -> Array:
        return wrap_array(P.scatter("set", zeros(self), self._part.value, self._part.indices))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError(f"{_NAME} has no dense memory to share. Drop copy=False.")
        return np.array(concrete(unwrap(self), f"np.asarray of {_NAME}"), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Tree, **kwargs: Tree) -> Operand:
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def __array_function__(
        self,
        function: Function,
        types: Collection[type],
        args: tuple[Tree, ...],
        kwargs: dict[str, Tree],
    ) -> Operand:
        args, kwargs = trees.map_leaves(_dense, (args, kwargs))
        return function(*args, **kwargs)

    def __getitem__(self, index: Operand) -> Operand:
        return _dense(self)[index]

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"OneElement({self.value!r}, {self.index!r}, {self.shape})"


def _dense(leaf: Tree) -> Operand:
    return leaf.__lumigrad_array__() if isinstance(leaf, OneElement) else leaf
