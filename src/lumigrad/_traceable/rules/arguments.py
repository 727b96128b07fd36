"""Checks and conversions of arguments that several of SciPy's substitutes share."""

from collections.abc import Collection

import numpy as np

from ... import _primitives as P
from ..._core import Value
from ..._core.diagnosis import Untraceable
from ..._core.errors import ArgumentError, NonFiniteError
from ..._numpy_api import as_array, unwrap


def unsupported(function: str, what: str) -> Untraceable:
    """The error of a rule that is asked for something that only the original can do."""
    return Untraceable(
        f"{function} with {what} cannot follow traced values",
        "Call it without that, or give it a derivative of your own with lg.custom_vjp.",
    )


def inexact(*items: Value) -> list[Value]:
    """The items as arrays of one floating or complex dtype, of single precision at least."""
    arrays = [as_array(item) for item in items]
    dtype = np.result_type(*[x.dtype if x.dtype.kind in "fc" else float for x in arrays], "f4")
    return [array.astype(dtype, copy=False) for array in arrays]


def require(holds: Value, message: str, kind: type[Exception] = ArgumentError) -> None:
    """Raise unless `holds` is true everywhere, also in compiled code."""
    P.check(unwrap(np.all(holds)), P.Failure(kind, message))


def require_finite(name: str, *arrays: Value) -> None:
    for array in arrays:
        require(np.isfinite(array), f"{name}: array must not contain infs or NaNs", NonFiniteError)


def require_choice(name: str, parameter: str, given: object, choices: Collection[object]) -> None:
    if given not in choices:
        raise ArgumentError(f"{name}: {parameter} must be one of {list(choices)}, got {given!r}.")


def as_arguments(args: object) -> tuple[Value, ...]:
    """The `args=` of SciPy's solvers, where a single argument needs no tuple."""
    return args if isinstance(args, tuple) else (args,)


def stored(result: Value, out: Value) -> Value:
    """The result of a function that has an `out=` argument."""
    if out is not None:
        out[...] = result
    return result if out is None else out
