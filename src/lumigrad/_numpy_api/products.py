"""Products of arrays, each as one contraction with no transposes around it."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from .. import _primitives as P
from .._core import BOOL, INT64, Value
from .._core.errors import ShapeError
from .._core.primitive import AxisLabels
from .._core.typing import Array, ArrayLike, Axis, Function, Operand
from .axes import integers, many_axes, one_axis
from .convert import as_array, unwrap, wrap
from .dispatch import implements
from .foreign import require_plain
from .promotion import promoted_to
from .series import apply_to_series, is_series


def operands(*items: Operand) -> list[Value]:
    """The items' values in their common dtype. A Python number is not weakly typed in a product."""
    values = [unwrap(item) for item in items]
    if any(value.dtype != values[0].dtype for value in values):
        dtype = np.result_type(*[value.dtype for value in values])
        return [promoted_to(value, dtype) for value in values]
    return values


def contract(
    left: Value, right: Value, on_left: AxisLabels, on_right: AxisLabels, out: AxisLabels
) -> Value:
    """P.contract for any dtype; a product that sums over nothing stays elementwise."""
    if left.dtype == BOOL:
        counts = contract(P.cast(left, INT64), P.cast(right, INT64), on_left, on_right, out)
        return P.not_equal(counts, 0)
    if any(label not in out for label in on_left):
        return P.contract(left, right, on_left, on_right, out)
    sizes = dict(zip([*on_left, *on_right], left.shape + right.shape, strict=True))
    shape = [sizes[label] for label in out]

    def spread(x: Value, own: AxisLabels) -> Value:
        x = P.transpose(x, [own.index(label) for label in out if label in own])
        return P.broadcast(x, shape, [axis for axis, label in enumerate(out) if label not in own])

    return P.multiply(spread(left, on_left), spread(right, on_right))


def _mismatch(name: str, left: Value, right: Value, problem: str) -> ShapeError:
    return ShapeError(f"np.{name}: shapes {left.shape} and {right.shape} do not fit: {problem}.")


def _stacked_product(name: str, a: Value, b: Value, on_a: str, on_b: str, out: str) -> Array:
    """A product of the trailing axes, summed over "k". The leading axes broadcast."""
    if len(a.shape) < len(on_a) or len(b.shape) < len(on_b):
        raise _mismatch(name, a, b, "an operand has too few axes (use * for a scalar)")
    lengths = a.shape[on_a.index("k") - len(on_a)], b.shape[on_b.index("k") - len(on_b)]
    if lengths[0] != lengths[1]:
        raise _mismatch(name, a, b, "the summed axes have lengths {} and {}".format(*lengths))
    if len(a.shape) == len(on_a) and len(b.shape) == len(on_b):
        return wrap(contract(a, b, on_a, on_b, out))
    try:
        stack = np.broadcast_shapes(a.shape[: -len(on_a)], b.shape[: -len(on_b)])
    except ValueError:
        raise _mismatch(name, a, b, "the leading axes do not broadcast") from None

    def labelled(x: Value, core: str) -> tuple[Value, list[Hashable]]:
        leading = x.shape[: -len(core)]
        kept = [axis for axis in range(-len(leading), 0) if leading[axis] == stack[axis]]
        return P.reshape(x, [*[stack[i] for i in kept], *x.shape[-len(core) :]]), [*kept, *core]

    (a, left), (b, right) = labelled(a, on_a), labelled(b, on_b)
    return wrap(contract(a, b, left, right, [*range(-len(stack), 0), *out]))


@implements(np.linalg.matmul)
def matmul(x1: ArrayLike, x2: ArrayLike) -> Array:
    if is_series(x1) or is_series(x2):
        return apply_to_series(np.matmul, (x1, x2))
    require_plain((x1, x2), "matmul")
    a, b = operands(x1, x2)
    rows, columns = "i" * (len(a.shape) > 1), "j" * (len(b.shape) > 1)
    return _stacked_product("matmul", a, b, f"{rows}k", f"k{columns}", rows + columns)


@implements(np.linalg.vecdot)
def _vecdot(x1: ArrayLike, x2: ArrayLike, *, axis: int = -1) -> Array:
    a, b = (P.move_axis(x, one_axis(axis, len(x.shape)), -1) for x in operands(x1, x2))
    return _stacked_product("vecdot", P.conjugate(a), b, "k", "k", "")


def _matvec(x1: ArrayLike, x2: ArrayLike) -> Array:
    a, b = operands(x1, x2)
    return _stacked_product("matvec", a, b, "ik", "k", "i")


def _vecmat(x1: ArrayLike, x2: ArrayLike) -> Array:
    a, b = operands(x1, x2)
    return _stacked_product("vecmat", P.conjugate(a), b, "k", "kj", "j")


GENERALIZED_UFUNCS: dict[str, Function] = {
    "matmul": matmul,
    "vecdot": _vecdot,
    "matvec": _matvec,
    "vecmat": _vecmat,
}


def _over_axes(name: str, a: Value, b: Value, of_a: Axis, of_b: Axis) -> Array:
    of_a, of_b = many_axes(of_a, len(a.shape)), many_axes(of_b, len(b.shape))
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise _mismatch(name, a, b, f"axes {of_a} and {of_b} differ in length")
    left = list(range(len(a.shape)))
    right = [of_a[of_b.index(i)] if i in of_b else len(left) + i for i in range(len(b.shape))]
    return wrap(contract(a, b, left, right, [*P.without(left, of_a), *P.without(right, of_b)]))


@implements(np.tensordot, np.linalg.tensordot)
def _tensordot(a: ArrayLike, b: ArrayLike, axes: Operand = 2) -> Array:
    if not isinstance(axes, list | tuple):
        (count,) = integers(axes)
        axes = range(-count, 0), range(count)
    left, right = operands(a, b)
    return as_array(_over_axes("tensordot", left, right, *axes))


@implements(np.dot)
def _dot(a: ArrayLike, b: ArrayLike) -> Array:
    left, right = operands(a, b)
    if not left.shape or not right.shape:
        return _over_axes("dot", left, right, (), ())
    return _over_axes("dot", left, right, -1, max(len(right.shape) - 2, 0))


@implements(np.inner)
def _inner(a: ArrayLike, b: ArrayLike) -> Array:
    left, right = operands(a, b)
    axes = -1 if left.shape and right.shape else ()
    return _over_axes("inner", left, right, axes, axes)


def _flat(a: ArrayLike, b: ArrayLike) -> list[Value]:
    return [P.reshape(x, (math.prod(x.shape),)) for x in operands(a, b)]


@implements(np.vdot)
def _vdot(a: ArrayLike, b: ArrayLike) -> Array:
    left, right = _flat(a, b)
    return _over_axes("vdot", P.conjugate(left), right, 0, 0)


@implements(np.outer, np.linalg.outer)
def _outer(a: ArrayLike, b: ArrayLike) -> Array:
    left, right = _flat(a, b)
    return wrap(contract(left, right, "i", "j", "ij"))


@implements(np.kron)
def _kron(a: ArrayLike, b: ArrayLike) -> Array:
    values = operands(a, b)
    ndim = max(len(x.shape) for x in values)
    left, right = (P.reshape(x, (1,) * (ndim - len(x.shape)) + x.shape) for x in values)
    labels = range(2 * ndim)
    product = contract(left, right, labels[::2], labels[1::2], labels)
    return wrap(P.reshape(product, [m * n for m, n in zip(left.shape, right.shape, strict=True)]))


@implements(np.cross, np.linalg.cross)
def _cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = operands(a, b)
    u, v = np.moveaxis(as_array(wrap(left)), axisa, 0), np.moveaxis(as_array(wrap(right)), axisb, 0)
    if not {len(u), len(v)} <= {2, 3}:
        raise _mismatch("cross", left, right, "vectors need two or three components")
    if len(u) == len(v) == 2:
        return as_array(u[0] * v[1] - u[1] * v[0])
    u, v = [*u, 0][:3], [*v, 0][:3]
    parts = [u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)]
    return np.stack(parts, axisc)
