"""`np.matrix` with traced entries.

Apart from `*` and `**`, a matrix computes as an array does, and only its result's form differs.
So each call runs on the traced arrays, and NumPy's result for plain dummies says whether to make a
matrix of it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.matrixlib import matrix as Matrix  # some programs put their own class in np.matrix

from .._core import trees
from .._core.typing import Function, Operand
from .._numpy_api import Traced, as_array
from .._numpy_api.convert import real_value
from .memory import running
from .proxies import TracedObject, target_of
from .rules.arguments import unsupported

_ARITHMETIC = ("add", "sub", "mul", "truediv", "matmul")
_BINARY = (*[f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r")], "dot")
# The methods in which a traced value can meet a plain matrix.
PATCHED: list[tuple[type, str]] = [(kind, name) for kind in (Traced, Matrix) for name in _BINARY]
PATCHED += [(Matrix, "__iadd__"), (Matrix, "__isub__")]


def _map(replace: Callable[[Operand], Operand], item: Operand) -> Operand:
    if type(item) in (list, tuple):
        return type(item)(_map(replace, part) for part in item)
    if type(item) is dict:
        return {key: _map(replace, part) for key, part in item.items()}
    return replace(target_of(item))


def has_matrix(items: Sequence[Operand]) -> bool:
    return any(
        has_matrix(item) if type(item) in (list, tuple) else type(item) in (Matrix, TracedMatrix)
        for item in items
    )


def as_plain_kind(item: Operand) -> Operand:
    """A matrix as an ordinary array, and anything else as it is."""
    if type(item) is TracedMatrix:
        return item.A
    return np.asarray(item) if type(item) is Matrix else item


def _dummy(item: Operand) -> Operand:
    """A plain value of the same kind. A square one is positive definite."""
    if type(item) is TracedMatrix:
        return _dummy(item.A).view(Matrix)
    if not isinstance(item, Traced):
        return item.copy() if isinstance(item, np.ndarray) else item
    if item.dtype.kind in "biu":  # it may be an index or a size
        return np.array(real_value(item, "an integer beside a np.matrix"), item.dtype)[()]
    return (
        np.eye(item.shape[0], item.shape[1]) + 1 if item.ndim == 2 else np.ones(item.shape)
    ).astype(item.dtype)[()]


def _formed_like(model: Operand, result: Operand) -> Operand:
    if isinstance(model, list | tuple):
        return trees.same_sequence(model, map(_formed_like, model, result))
    if type(model) is not Matrix:
        return result
    result = as_plain_kind(result)
    if result.ndim != 2:
        result = as_array(result).reshape((1, -1) if len(model) == 1 else (-1, 1))
    return TracedMatrix(result)


def apply(
    function: Function,
    args: Sequence[Operand],
    options: dict[str, Operand] | None = None,
    rule: Function | None = None,
) -> Operand:
    """`function` on arguments among which are matrices. `rule` is what it does with arrays."""
    given = tuple(args), options or {}
    dummies, arrays = _map(_dummy, given), _map(as_plain_kind, given)
    with np.errstate(all="ignore"):
        model = function(*dummies[0], **dummies[1])
    return _formed_like(model, (rule or function)(*arrays[0], **arrays[1]))


def _times(left: Operand, right: Operand) -> Operand:
    """As in NumPy, a vector on the right is a row."""
    return np.dot(left, np.atleast_2d(right)) if np.ndim(left) and np.ndim(right) else left * right


def _binary(name: str, left: Operand, right: Operand) -> Operand:
    if hasattr(left, "tocsr") or hasattr(right, "tocsr"):
        return NotImplemented
    if name == "dot":
        return apply(np.dot, (left, right))
    function = getattr(operator, name)
    return apply(function, (left, right), rule=_times if name == "mul" else function)


def _operator(method: str) -> Function:
    name = method.strip("_")
    if name.startswith("r"):
        return lambda self, other: _binary(name[1:], other, self)
    return lambda self, other: _binary(name, self, other)


@functools.cache
def operator_for(original: Function, method: str) -> Function:
    """What stands for one of the `PATCHED` methods while a traceable function runs."""
    mixed = _operator(method)

    @functools.wraps(original)
    def patched(self: Operand, other: Operand, *args: Operand, **options: Operand) -> Operand:
        if type(self) is Matrix:
            is_mixed = isinstance(target_of(other), Traced) or type(other) is TracedMatrix
        else:
            is_mixed = type(other) is Matrix or type(other) is TracedMatrix
        if is_mixed and running.scope is not None:
            return mixed(self, other, *args, **options)
        return original(self, other, *args, **options)

    return patched


def _forwarded(function: Function) -> Function:
    return lambda *operands: apply(function, operands)


def _in_place(name: str) -> Function:
    def method(self: TracedMatrix, other: Operand) -> TracedMatrix:
        self[...] = _binary(name, self, other)
        return self

    return method


class TracedMatrix(TracedObject):
    stands_for = Matrix
    __array_ufunc__ = None  # or an array on the left of `*` would multiply element by element

    def __init__(self, array: Operand) -> None:
        self.A = as_array(array)

    def __lumigrad_array__(self) -> Operand:
        return self.A

    def __array__(self, *args: Operand, **options: Operand) -> np.ndarray:
        return self.A.__array__(*args, **options)

    def __array_function__(
        self,
        function: Function,
        types: object,
        args: Sequence[Operand],
        options: dict[str, Operand],
    ) -> Operand:
        return apply(function, args, options)

    A1 = property(lambda self: self.A.ravel())
    H = property(lambda self: TracedMatrix(self.A.T.conj()))
    I = property(  # noqa: E741
        lambda self: (np.linalg.inv if len(self) == self.shape[1] else np.linalg.pinv)(self)
    )

    def __getattr__(self, name: str) -> Operand:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("getA", "getA1", "getH", "getI", "getT"):
            return lambda: getattr(self, name[3:])
        if not callable(getattr(Matrix, name)):
            return apply(operator.attrgetter(name), (self,))

        def method(matrix: Operand, *args: Operand, **options: Operand) -> Operand:
            return getattr(matrix, name)(*args, **options)

        if name in ("item", "tolist"):
            return getattr(self.A, name)
        return lambda *args, **options: apply(method, (self, *args), options)

    def __setattr__(self, name: str, value: Operand) -> None:
        if name != "A":
            raise unsupported("a np.matrix", f"assignment to .{name}")
        super().__setattr__(name, value)

    def __setitem__(self, index: Operand, source: Operand) -> None:
        index, source = _map(as_plain_kind, (index, source))
        self.A[index] = source

    def __len__(self) -> int:
        return len(self.A)

    def __iter__(self) -> Iterator[Operand]:
        return map(self.__getitem__, range(len(self)))

    def __pow__(self, exponent: int) -> Operand:
        return apply(np.linalg.matrix_power, (self, exponent))

    __getitem__, __bool__ = _forwarded(operator.getitem), lambda self: bool(self.A)
    __neg__, __pos__ = _forwarded(operator.neg), _forwarded(operator.pos)
    __abs__ = _forwarded(abs)
    __lt__, __le__, __gt__ = map(_forwarded, (operator.lt, operator.le, operator.gt))
    __ge__, __eq__, __ne__ = map(_forwarded, (operator.ge, operator.eq, operator.ne))
    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, _ARITHMETIC[:4])


for _method in _BINARY:
    setattr(TracedMatrix, _method, _operator(_method))
