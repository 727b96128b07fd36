"""From values to the caller's results: new arrays, or writes into `out=`."""

from collections.abc import Sequence

import numpy as np

from .._core import Shape, Value, concrete
from .._core.advice import into_plain_array
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.typing import Array, Operand
from .._numpy_api import TracedArray, assign, wrap, wrap_array
from ._operands import expect_shape


def check_out(what: str, out: object, shape: Shape, dtype: np.dtype) -> None:
    if not isinstance(out, np.ndarray | TracedArray):
        raise ArgumentTypeError(f"{what}: expected an array for out, got {type(out).__name__}.")
    expect_shape(what, "out", out, shape)
    if not np.can_cast(dtype, out.dtype, "same_kind") or out.dtype.kind not in "biuf":
        raise ArgumentTypeError(f"{what}: expected out of dtype {dtype}, got {out.dtype}.")
    if not (out.cell_view if isinstance(out, TracedArray) else out.flags).writeable:
        raise ArgumentError(f"{what}: out is read-only. Pass a writable array.")


def as_result(what: str, value: Value, out: Array | None) -> Array:
    """The caller's result: `value` as a new array, or written into `out`."""
    return wrap(value) if out is None else as_results(what, [value], [out])[0]


def as_results(
    what: str, values: Sequence[Value | None], outs: Sequence[Array | None]
) -> tuple[Operand, ...]:
    """`as_result` for several values. Every check comes before the first write, so that an error
    changes nothing. Each value is copied first too, since it may be a view of another's `out`."""
    results = []
    for value, out in zip(values, outs, strict=True):
        if out is not None:
            if value is None:
                raise ArgumentError(f"{what}: got an out for a result that is None. Pass None.")
            check_out(what, out, value.shape, value.dtype)
            if isinstance(out, np.ndarray):
                value = concrete(value, into_plain_array(what))
        results.append(None if value is None else wrap_array(value))
    for result, out in zip(results, outs, strict=True):
        if out is not None:
            assign(out, result, what)
    return tuple(result if out is None else out for result, out in zip(results, outs, strict=True))
