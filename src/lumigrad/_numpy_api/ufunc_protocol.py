"""NumPy's ufunc protocol: calls, and the methods reduce, accumulate, reduceat, outer and at."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._core import Value
from .._core.errors import ArgumentError, BoundsError
from .._core.typing import DTypeLike, Function, Operand
from .array import Traced, TracedArray, TracedOperand
from .axes import one_axis
from .convert import as_array, assign, real_value, store_result, unwrap, wrap
from .dispatch import display_name, on_real_values, wraps_array
from .errors import NUMPY_ERRORS, NoRule, raise_as_ours
from .foreign import require_plain
from .indexing import combine_at
from .products import GENERALIZED_UFUNCS
from .result_order import ordered_as_numpy
from .ufunc_reductions import accumulate, reduce
from .ufunc_rules import find_rule
from .ufuncs import apply, apply_with_options, check_target


def array_ufunc(
    self: Traced, ufunc: np.ufunc, method: str, *inputs: Operand, **options: Operand
) -> Operand:
    for item in (*inputs, *options.get("out", ())):
        if not isinstance(item, Traced) and wraps_array(type(item)):
            return NotImplemented
    if method == "__call__" and ufunc.signature is None and not options:
        return apply(ufunc, *inputs)
    require_plain(inputs, ufunc.__name__)
    result = _dispatch(ufunc, method, inputs, options)
    if "out" in options:
        return result
    return ordered_as_numpy(result, getattr(ufunc, method), inputs, options, "order" in options)


def _dispatch(
    ufunc: np.ufunc, method: str, inputs: Sequence[Operand], options: dict[str, Operand]
) -> Operand:
    if method == "__call__" and ufunc.signature is None:
        return apply_with_options(ufunc, *inputs, **options)
    name = display_name(ufunc) + ("" if method == "__call__" else f".{method}")
    try:
        if method == "__call__":
            return _generalized(ufunc, *inputs, **options)
        if find_rule(ufunc) is None:
            raise NoRule("on these values")
        if method in ("outer", "at"):
            return (_outer if method == "outer" else _at)(ufunc, *inputs, **options)
        return _fold(ufunc, method, name, inputs, dict(options))
    except NoRule as reason:
        return on_real_values(getattr(ufunc, method), inputs, options, f" {reason}", name)
    except NUMPY_ERRORS as error:
        raise_as_ours(error, name)


def _fold(
    ufunc: np.ufunc, method: str, name: str, inputs: Sequence[Operand], options: dict[str, Operand]
) -> Operand:
    (out,) = options.pop("out", (None,))
    if out is not None and options.get("dtype") is None:
        options["dtype"] = np.result_type(out.dtype, unwrap(inputs[0]).dtype)
    rules: dict[str, Function] = {"reduce": reduce, "accumulate": accumulate, "reduceat": _reduceat}
    result = wrap(rules[method](ufunc, unwrap(inputs[0]), *inputs[1:], **options))
    return result if out is None else store_result(out, result, name)


def _generalized(
    ufunc: np.ufunc,
    *inputs: Operand,
    out: Operand = None,
    dtype: DTypeLike | None = None,
    **options: Operand,
) -> Operand:
    casting = options.pop("casting", "same_kind")
    rule = GENERALIZED_UFUNCS.get(ufunc.__name__)
    if rule is None or not set(options) <= ({"axis"} if ufunc is np.vecdot else set()):
        raise NoRule("with these options")
    if dtype is not None:
        inputs = tuple(TracedOperand(P.cast(unwrap(item), dtype)) for item in inputs)
    result = rule(*inputs, **options)
    if out is None:
        return result
    check_target(out[0], result.shape, result.dtype, casting, display_name(ufunc))
    assign(out[0], result, display_name(ufunc))
    return out[0]


def _outer(ufunc: np.ufunc, left: Operand, right: Operand, **options: Operand) -> Operand:
    left, right = unwrap(left), unwrap(right)
    left = P.reshape(left, left.shape + (1,) * len(right.shape))
    return apply_with_options(ufunc, TracedOperand(left), TracedOperand(right), **options)


def _reduceat(
    ufunc: np.ufunc, x: Value, indices: Operand, axis: int = 0, dtype: DTypeLike | None = None
) -> Value:
    axis = one_axis(axis, len(x.shape))
    size = x.shape[axis]
    starts = [int(start) for start in real_value(indices, "the indices of reduceat")]
    if not starts:
        return P.take_range(accumulate(ufunc, x, axis, dtype), axis, 0, 0)
    if not 0 <= min(starts) <= max(starts) < size:
        raise BoundsError(f"reduceat: expected indices in [0, {size}), got {starts}.")
    segments = [
        P.take_range(x, axis, start, max(stop, start + 1))
        for start, stop in zip(starts, [*starts[1:], size], strict=True)
    ]
    return P.stack([reduce(ufunc, segment, axis, dtype) for segment in segments], axis)


def _at(ufunc: np.ufunc, target: Operand, index: object, *operands: Operand) -> None:
    if len(operands) != ufunc.nin - 1:
        raise ArgumentError(f"at: {ufunc.__name__} takes {ufunc.nin} operands.")
    array = target if isinstance(target, TracedArray) else as_array(target)
    combine_at(ufunc, array, index, *operands)
    if array is not target:
        assign(target, array, f"{display_name(ufunc)}.at")
