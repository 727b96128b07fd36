"""The parts of complex numbers, and the functions whose rules for real numbers do not carry over.

Every other function treats complex operands as it treats floating ones.
"""

from __future__ import annotations

import math
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from .. import _primitives as P
from .._core import zeros
from .._core.typing import Function
from .array import Traced, TracedArray, TracedOperand
from .complex_views import part_view
from .convert import as_array, assign, is_weak, unwrap, wrap, wrap_like, wrap_view
from .dispatch import FUNCTIONS, implements, implements_complex
from .errors import NoRule


def _part(z: Traced, imaginary: bool) -> object:
    if isinstance(z, TracedArray):
        return wrap_view(part_view(z.cell_view, imaginary))
    return wrap((P.imag if imaginary else P.real)(z.value), is_weak(z))


@implements(np.real)
def _real(val: Traced) -> object:
    return _part(val, False) if val.dtype.kind == "c" else val


@implements(np.imag)
def _imag(val: Traced) -> object:
    if val.dtype.kind == "c":
        return _part(val, True)
    if not isinstance(val, TracedArray):
        return wrap_like(zeros(val), val)
    result = as_array(np.zeros_like(val))
    result.cell_view = result.cell_view._replace(writeable=False)
    return result


@implements(np.angle)
def _angle(z: ArrayLike, deg: bool = False) -> object:
    array = as_array(z)
    radians = np.arctan2(array.imag if array.dtype.kind == "c" else 0, array.real)
    return radians * (180 / math.pi) if deg else radians


implements(np.iscomplex)(lambda x: np.not_equal(as_array(x).imag, 0))
implements(np.isreal)(lambda x: np.equal(as_array(x).imag, 0))


@implements(np.real_if_close)
def _real_if_close(a: ArrayLike, tol: float = 100) -> object:
    array = as_array(a)
    if array.dtype.kind != "c":
        return array
    limit = np.finfo(array.dtype).eps * tol if tol > 1 else tol
    return array.real if np.all(np.abs(array.imag) < limit) else array


def _joined(x: object, y: object) -> object:
    return wrap(P.make_complex(unwrap(x), unwrap(y)))


def _parts(z: object) -> tuple[TracedOperand, TracedOperand]:
    value = unwrap(z)
    return TracedOperand(P.real(value)), TracedOperand(P.imag(value))


@implements_complex(np.round, np.around)
def _round(a: ArrayLike, decimals: int = 0) -> object:
    return _joined(*[np.round(part, decimals) for part in _parts(a)])


@implements_complex(np.nan_to_num)
def _nan_to_num(x: ArrayLike, copy: bool = True, *fills: ArrayLike, **named: ArrayLike) -> object:
    if any(map(np.iscomplexobj, (*fills, *named.values()))):
        raise NoRule("with a complex replacement")
    result = _joined(*[FUNCTIONS[np.nan_to_num](p, True, *fills, **named) for p in _parts(x)])
    if copy or not np.shape(x):
        return result
    assign(x, result, "np.nan_to_num")
    return x


@implements_complex(np.interp)
def _interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: ArrayLike | None = None,
) -> object:
    if unwrap(fp).dtype.kind != "c" or "c" in (unwrap(x).dtype.kind, unwrap(xp).dtype.kind):
        raise NoRule("at complex positions")
    columns = [(None, None) if item is None else _parts(item) for item in (fp, left, right)]
    rows = zip(*columns, strict=True)
    return _joined(*[FUNCTIONS[np.interp](x, xp, *row, period) for row in rows])


def _spread(variance: Function, root: bool) -> Function:
    """The variance of complex numbers is the sum of those of their parts."""

    def rule(
        a: ArrayLike,
        axis: object = None,
        dtype: object = None,
        *args: object,
        mean: ArrayLike | None = None,
        **options: object,
    ) -> object:
        if dtype is not None or unwrap(a).dtype.kind != "c":
            raise NoRule("of complex numbers with these options")
        z = unwrap(a)
        parts = _parts(TracedOperand(P.select(P.is_nan(z), complex(math.nan, math.nan), z)))
        centres = (None, None) if mean is None else _parts(mean)
        first, second = (
            unwrap(FUNCTIONS[variance](part, axis, None, *args, mean=centre, **options))
            for part, centre in zip(parts, centres, strict=True)
        )
        total = P.add(first, second)
        return wrap(P.root_of_squares(total) if root else total)

    return rule


for _variance, _deviation in ((np.var, np.std), (np.nanvar, np.nanstd)):
    implements_complex(_variance)(_spread(_variance, root=False))
    implements_complex(_deviation)(_spread(_variance, root=True))


@implements_complex(
    *(np.isposinf, np.isneginf, np.unwrap, np.bincount, np.digitize, np.searchsorted),
    *(np.quantile, np.percentile, np.nanmedian, np.nanmax, np.nanmin, np.nanargmax, np.nanargmin),
)
def _real_only(*args: object, **options: object) -> NoReturn:
    raise NoRule("of complex numbers")
