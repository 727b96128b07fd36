"""Elementwise lowerings, with NumPy's answers where PyTorch's differ or it has none."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..._core import Node
from ..._primitives.random_bits import threefry
from ..accelerator.evaluation import Lowering, simple
from .dtypes import comparable, converted, is_held_as_signed, widened
from .run import TorchRun

_SAME_NAME = (
    "add subtract negative multiply divide bitwise_and bitwise_or bitwise_xor copysign nextafter "
    "floor ceil trunc sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin "
    "arccos arctan arcsinh arccosh arctanh erf erfc hypot arctan2 not_equal"
)
_OTHER_NAME = {
    "equal": torch.eq,
    "invert": torch.bitwise_not,
    "rint": torch.round,
    "gammaln": torch.lgamma,
    "logistic": torch.sigmoid,
    "power": torch.pow,
    "select": torch.where,
    "psi": torch.digamma,
    **{name: getattr(torch.special, name) for name in ("erfinv", "ndtri", "i0e", "i1e")},
    "binary_exponent": lambda x: torch.frexp(x)[1],
}


def _typed(function: Callable[..., Tensor]) -> Lowering:
    """The lowering for a function that takes the operands' NumPy dtype and then the operands."""
    return lambda run, node, *tensors: function(node.inputs[0].dtype, *tensors)


def _comparison(function: Callable[..., Tensor]) -> Lowering:
    return _typed(lambda dtype, x, y: function(comparable(x, dtype), comparable(y, dtype)))


def _extreme(function: Callable[..., Tensor]) -> Lowering:
    return _typed(
        lambda dtype, x, y: comparable(function(comparable(x, dtype), comparable(y, dtype)), dtype)
    )


def _sign(dtype: np.dtype, x: Tensor) -> Tensor:
    if dtype.kind == "f":
        return torch.where(torch.isnan(x), x, torch.sign(x))
    return torch.sign(x) if dtype.kind == "i" else converted(x != 0, x.dtype)


def _cbrt(x: Tensor) -> Tensor:
    size = torch.abs(x)
    root = torch.pow(size, 1 / 3)
    # One step of Newton's method makes up for the rounding of the exponent.
    better = root + (size / (root * root) - root) / 3
    return torch.copysign(torch.where(torch.isfinite(better), better, root), x)


def _in_range(dtype: np.dtype, count: Tensor) -> tuple[Tensor, Tensor]:
    """Whether a shift is by less than the width, and the count clamped so that it is."""
    clamped = torch.clamp(count, 0, 8 * dtype.itemsize - 1)
    return clamped == count, clamped


def _left_shift(dtype: np.dtype, x: Tensor, count: Tensor) -> Tensor:
    inside, count = _in_range(dtype, count)
    return torch.where(inside, torch.bitwise_left_shift(x, count), 0)


def _right_shift(dtype: np.dtype, x: Tensor, count: Tensor) -> Tensor:
    inside, count = _in_range(dtype, count)
    last = 8 * dtype.itemsize - 1
    if dtype.kind == "i":
        return torch.bitwise_right_shift(x, torch.where(inside, count, last))
    shifted = torch.bitwise_right_shift(x, count)
    if is_held_as_signed(dtype):
        copies_of_sign = torch.bitwise_left_shift(torch.full_like(x, -2), last - count)
        shifted = torch.bitwise_and(shifted, torch.bitwise_not(copies_of_sign))
    return torch.where(inside, shifted, 0)


def _unsigned_quotient(dtype: np.dtype, x: Tensor, y: Tensor) -> Tensor:
    """x // y for unsigned integers that are held as signed ones. `y` must not be zero."""
    if dtype.itemsize < 8:
        return converted(torch.floor_divide(widened(x, dtype), widened(y, dtype)), x.dtype)
    # Half of x is not negative, and twice its quotient is too small by at most one.
    half = torch.bitwise_and(torch.bitwise_right_shift(x, 1), 2**63 - 1)
    guess = torch.where(y < 0, 0, 2 * torch.floor_divide(half, y))
    return guess + (comparable(x - guess * y, dtype) >= comparable(y, dtype))


def _safe_divisor(dtype: np.dtype, y: Tensor) -> Tensor:
    """Processors trap on a division by 0, and of the lowest integer by -1."""
    return torch.where((y == 0) | (y == -1) if dtype.kind == "i" else y == 0, 1, y)


def _floor_divide(dtype: np.dtype, x: Tensor, y: Tensor) -> Tensor:
    if dtype.kind == "f":
        return torch.floor_divide(x, y)
    divisor = _safe_divisor(dtype, y)
    if dtype.kind == "u":
        return torch.where(y == 0, 0, _unsigned_quotient(dtype, x, divisor))
    return torch.where(divisor == y, torch.floor_divide(x, divisor), x * y)


def _remainder(function: Callable[..., Tensor], dtype: np.dtype, x: Tensor, y: Tensor) -> Tensor:
    if dtype.kind == "f":
        rest = function(x, y)
        return torch.copysign(rest, y) if function is torch.remainder else rest
    y = _safe_divisor(dtype, y)
    return x - y * _unsigned_quotient(dtype, x, y) if dtype.kind == "u" else function(x, y)


def _gcd(dtype: np.dtype, x: Tensor, y: Tensor) -> Tensor:
    if dtype.kind == "i":
        # The lowest integer's absolute value fits only in an unsigned one.
        return _gcd(np.dtype(f"u{dtype.itemsize}"), torch.abs(x), torch.abs(y))
    if dtype.itemsize < 8:
        return converted(torch.gcd(widened(x, dtype), widened(y, dtype)), x.dtype)
    # Three steps of Euclid's algorithm bring both below 2**63, unless they finish it.
    for _ in range(3):
        x, y = torch.where(y == 0, x, y), _remainder(torch.fmod, dtype, x, y)
    return torch.where(y == 0, x, torch.gcd(torch.where(y == 0, 1, x), y))


def _bitwise_count(dtype: np.dtype, x: Tensor) -> Tensor:
    bits = widened(torch.abs(x) if dtype.kind == "i" else x, dtype)
    places = torch.arange(8 * dtype.itemsize, device=x.device)
    ones = torch.bitwise_and(torch.bitwise_right_shift(bits.unsqueeze(-1), places), 1)
    return converted(ones.sum(-1), torch.uint8)


def _cast(run: TorchRun, node: Node, x: Tensor) -> Tensor:
    source, target = node.inputs[0].dtype, node.params["to"]
    held = run.dtype(target)
    if is_held_as_signed(source):
        x = widened(x, source)
    if source == np.uint64 and target.kind == "f":
        # Halving keeps the lowest bit, so that the one rounding goes the right way.
        half = torch.bitwise_and(torch.bitwise_right_shift(x, 1), 2**63 - 1) | (x & 1)
        return torch.where(x < 0, 2 * converted(half, held), converted(x, held))
    if source.kind == "f" and target == np.uint64:
        return converted(torch.where(x >= 2.0**63, x - 2.0**64, x), held)
    if source.kind == "f" and target.kind == "u":
        x = converted(x, torch.int64)
    return converted(x, held)


def _bitcast(run: TorchRun, node: Node, x: Tensor) -> Tensor:
    source, target = node.inputs[0].dtype, node.params["to"]
    if run.device.has_float64 or np.dtype(np.float64) not in (source, target):
        return x.view(run.dtype(target))
    return _bits_of_double(x) if source == np.float64 else _double_of_bits(x)


_BIAS_GAP = 1023 - 127  # between the exponents of float64 and float32


def _bits_of_double(x: Tensor) -> Tensor:
    """The bits that a float32 would have as a float64, on a device without float64."""
    bits = converted(x.view(torch.int32), torch.int64)
    exponent = (bits >> 23) & 255
    exponent = torch.where(exponent == 255, 2047, exponent + _BIAS_GAP * (exponent != 0))
    return ((bits >> 31) << 63) | (exponent << 52) | ((bits & (2**23 - 1)) << 29)


def _double_of_bits(bits: Tensor) -> Tensor:
    exponent, fraction = (bits >> 52) & 2047, (bits >> 29) & (2**23 - 1)
    narrow = torch.clamp(exponent - _BIAS_GAP, 0, 255)
    fits = ((narrow > 0) & (narrow < 255)) | (exponent == 2047)
    single = ((bits >> 63) << 31) | (narrow << 23) | torch.where(fits, fraction, 0)
    return converted(single, torch.int32).view(torch.float32)


def _rotate(x: Tensor, distance: int) -> Tensor:
    # `x` is held as signed, so its right shift brings in copies of the sign, which are masked off.
    return (x << distance) | ((x >> (32 - distance)) & ((1 << distance) - 1))


LOWERINGS: dict[str, Lowering] = {
    **{name: simple(getattr(torch, name)) for name in _SAME_NAME.split()},
    **{name: simple(function) for name, function in _OTHER_NAME.items()},
    "less": _comparison(torch.lt),
    "less_equal": _comparison(torch.le),
    "maximum": _extreme(torch.maximum),
    "minimum": _extreme(torch.minimum),
    "absolute": _typed(lambda dtype, x: x if dtype.kind in "bu" else torch.abs(x)),
    "sign": _typed(_sign),
    "cbrt": simple(_cbrt),
    "left_shift": _typed(_left_shift),
    "right_shift": _typed(_right_shift),
    "floor_divide": _typed(_floor_divide),
    "remainder": _typed(lambda *operands: _remainder(torch.remainder, *operands)),
    "fmod": _typed(lambda *operands: _remainder(torch.fmod, *operands)),
    "gcd": _typed(_gcd),
    "bitwise_count": _typed(_bitwise_count),
    "cast": _cast,
    "bitcast": _bitcast,
    "random_bits": simple(functools.partial(threefry, rotate=_rotate)),
}
