"""Calling an elementwise ufunc: NumPy's promotion and broadcasting, `out=` and `where=`."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _primitives as P
from .._core import (
    BOOL,
    INT64,
    DeviceLevel,
    Shape,
    Tracer,
    Value,
    common_device,
    device_of,
    full,
    is_supported,
    zeros,
)
from .._core.diagnosis import Untraceable
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.typing import ArrayLike, DTypeLike, Operand
from .._primitives.transcendental import inverse_power
from .array import Traced, TracedArray, TracedOperand
from .convert import Casting, assign, common_shape, converted, unwrap, wrap
from .dispatch import display_name, on_real_values
from .errors import raise_as_ours
from .foreign import require_plain
from .object_arrays import track_object_items
from .ordering import is_reordered, ordered_as_result
from .series import apply_to_series, is_series
from .ufunc_rules import UfuncRule, find_rule

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
# Each squaring doubles the rounding error, so larger exponents go to the power function.
_LARGEST_UNROLLED_EXPONENT = 16


class _Weak(Enum):
    """Python's number types, which as keys would compare equal to dtypes."""

    INTEGER = int
    FLOAT = float
    COMPLEX = complex

    __hash__ = object.__hash__


_PYTHON_KINDS: dict[type, Any] = {bool: BOOL} | {kind.value: kind for kind in _Weak}
_WEAK_KINDS = {"b": BOOL, "i": _Weak.INTEGER, "f": _Weak.FLOAT, "c": _Weak.COMPLEX}


# The `signature=` of a ufunc: a dtype or None for each input and output, or a string.
Signature: TypeAlias = Any


class UfuncLoop(NamedTuple):
    """How a ufunc runs on operands of given dtypes. `rule` is None if only NumPy can run it."""

    name: str
    rule: UfuncRule | None
    inputs: tuple[np.dtype, ...]
    outputs: tuple[np.dtype, ...]


@lru_cache(maxsize=4096)
def find_loop(
    ufunc: np.ufunc,
    kinds: tuple[Operand, ...],
    signature: Signature = None,
    casting: Casting = "same_kind",
) -> UfuncLoop:
    name = display_name(ufunc)
    given = [kind.value if type(kind) is _Weak else kind for kind in kinds]
    if ufunc in COMPARISONS and all(np.dtype(kind).kind in "biu" for kind in given):
        # NumPy compares integers with a Python integer whether it fits their dtype or not.
        given = [INT64 if kind is int else kind for kind in given]
    options = {} if signature is None else {"signature": signature}
    try:
        dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), casting=casting, **options)
    except TypeError as error:
        raise_as_ours(error, name)
    rule = find_rule(ufunc) if all(map(is_supported, dtypes)) else None
    if any(dtype.kind == "c" for dtype in dtypes) and not hasattr(np, ufunc.__name__):
        rule = None  # the rules of SciPy's functions hold on the real axis only
    return UfuncLoop(name, rule, dtypes[: ufunc.nin], dtypes[ufunc.nin :])


def _classified(
    ufunc: np.ufunc, inputs: Sequence[Operand]
) -> tuple[list[Operand], tuple[Operand, ...]]:
    """The operands as Python numbers and traced objects, and what each is to promotion."""
    operands, kinds = [], []
    for item in inputs:
        if isinstance(item, Traced):
            kind = _WEAK_KINDS[item.dtype.kind] if item.weak else item.dtype
        elif (kind := _PYTHON_KINDS.get(type(item))) is None:
            require_plain([item], ufunc.__name__)
            item = TracedOperand(unwrap(item))
            kind = item.dtype
        operands.append(item)
        kinds.append(kind)
    return operands, tuple(kinds)


def _known_number(item: object) -> Operand:
    """The number that a scalar operand is in every run, if there is one."""
    if not isinstance(item, Traced):
        return item
    return None if item.shape or isinstance(item.value, Tracer) else item.value.item()


def _constant_power(base: Operand, exponent: Operand, loop: UfuncLoop) -> Value | None:
    number, dtype = _known_number(exponent), loop.outputs[0]
    if number is None or number.imag or not abs(number) <= _LARGEST_UNROLLED_EXPONENT:
        return None
    if number == 0.5:
        return P.sqrt(converted(base, dtype))
    whole = int(number.real)
    if number == whole and (whole >= 0 or dtype.kind in "fc"):
        x = converted(base, dtype)
        return P.integer_power(x, whole) if whole >= 0 else inverse_power(x, exponent=-whole)
    return None


def _run(ufunc: np.ufunc, loop: UfuncLoop, operands: list[Operand]) -> Value:
    if ufunc is np.power or ufunc is np.float_power:
        result = _constant_power(operands[0], operands[1], loop)
        if result is not None:
            return result
    elif loop.outputs[0] == BOOL and ufunc in COMPARISONS and loop.inputs[0].kind in "iu":
        for position, item in enumerate(operands):
            if type(item) is int and not -(2**63) <= item < 2**63:
                return _compared_with_large(ufunc, operands, position)
    values = [
        converted(item, dtype, loop.name) for item, dtype in zip(operands, loop.inputs, strict=True)
    ]
    if len(values) > 1 and not values[0].shape == values[1].shape == values[-1].shape:
        shape = common_shape([value.shape for value in values], loop.name)
        values = [P.broadcast_to(value, shape) for value in values]
    assert loop.rule is not None
    return loop.rule(*values)


def _compared_with_large(ufunc: np.ufunc, operands: list[Operand], position: int) -> Value:
    number, other = operands[position], operands[1 - position]
    if 0 < number < 2**64:
        operands[position] = np.uint64(number)
        return unwrap(apply(ufunc, *operands))
    operands[position], operands[1 - position] = (1 if number > 0 else -1), 0
    return full(other.shape, ufunc(*operands), BOOL)


def apply(ufunc: np.ufunc, *inputs: Operand) -> Operand:
    """`ufunc(*inputs)`"""
    try:
        operands, kinds = _classified(ufunc, inputs)
    except Untraceable:
        if not any(map(is_series, inputs)):
            raise
        return apply_to_series(ufunc, inputs)
    loop = find_loop(ufunc, kinds)
    if loop.rule is None:
        return on_real_values(ufunc, inputs, {}, _detail(loop))
    result = _run(ufunc, loop, operands)
    if DeviceLevel.in_use and isinstance(result, np.ndarray):  # x ** 0 still belongs beside x
        devices = [device_of(item.value) for item in inputs if isinstance(item, Traced)]
        result = P.transfer(result, common_device(devices, loop.name))
    if type(result) is tuple:
        return tuple([ordered_as_result(wrap(part), inputs) for part in result])
    if len(result.shape) > 1 and any(map(is_reordered, inputs)):
        return ordered_as_result(wrap(result), inputs)
    return wrap(result) if result.shape else track_object_items(wrap(result), inputs)


def _detail(loop: UfuncLoop) -> str:
    return f" in {loop.inputs[0]}"


def apply_with_options(
    ufunc: np.ufunc,
    *inputs: Operand,
    out: tuple[Operand, ...] | None = None,
    where: ArrayLike = True,
    dtype: DTypeLike | None = None,
    signature: Signature = None,
    casting: Casting = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Operand:
    operands, kinds = _classified(ufunc, inputs)
    if dtype is not None:
        signature = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
    loop = find_loop(ufunc, kinds, signature, casting)
    targets = out or (None,) * ufunc.nout
    if loop.rule is None:
        options = {"out": targets, "where": where, "casting": casting}
        options |= {} if signature is None else {"signature": signature}
        return on_real_values(ufunc, inputs, options, _detail(loop))
    result = _run(ufunc, loop, operands)
    results = result if type(result) is tuple else (result,)
    mask = None if where is True else as_mask(where, loop.name)
    shapes = [results[0].shape, *[getattr(item, "shape", ()) for item in (mask, *targets)]]
    shape = common_shape(shapes, loop.name)
    for target, value in zip(targets, results, strict=True):
        if target is not None:
            check_target(target, shape, value.dtype, casting, loop.name)
    delivered = [
        _deliver(target, P.broadcast_to(value, shape), mask, loop.name)
        for target, value in zip(targets, results, strict=True)
    ]
    return delivered[0] if ufunc.nout == 1 else tuple(delivered)


def as_mask(where: ArrayLike, what: str) -> Value:
    mask = unwrap(where, what)
    if mask.dtype != BOOL:
        raise ArgumentTypeError(f"{what}: expected a boolean where=, got {mask.dtype}.")
    return mask


def check_target(
    target: Operand, shape: Shape, dtype: np.dtype, casting: Casting, what: str
) -> None:
    if not isinstance(target, TracedArray | np.ndarray):
        raise ArgumentTypeError(f"{what}: expected an array as out=, got {type(target).__name__}.")
    if target.shape != shape:
        raise ShapeError(
            f"{what}: the output has shape {target.shape}, but the result has {shape}. "
            "In place of `a += b`, write `a = a + b`."
        )
    if not np.can_cast(dtype, target.dtype, casting):
        raise ArgumentTypeError(
            f"{what}: cannot cast the result from {dtype} to {target.dtype} with casting rule "
            f"{casting!r}. Give the output a wider dtype, or cast the result with astype."
        )


def _deliver(target: Operand, value: Value, mask: Value | None, what: str) -> Operand:
    if mask is not None:
        # Without `out`, NumPy leaves the other elements uninitialised.
        kept = zeros(value) if target is None else unwrap(target)
        value = P.select(P.broadcast_to(mask, value.shape), P.cast(value, kept.dtype), kept)
    if target is None:
        return wrap(value)
    assign(target, TracedOperand(value), f"{what} (or its in-place operator)")
    return target
