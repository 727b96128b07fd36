"""Elementwise lowerings, with NumPy's answers where JAX's differ."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry2x32_p
from jax.scipy import special

from ..accelerator.evaluation import Lowering, simple

# The result so far, the base squared once for each bit done, and the exponent's remaining bits.
_PowerState = tuple[Array, Array, Array]

_SAME_NAME = (
    "add subtract negative multiply divide equal not_equal less less_equal bitwise_and bitwise_or "
    "bitwise_xor invert left_shift right_shift sign floor ceil trunc rint absolute copysign "
    "bitwise_count nextafter maximum minimum sqrt cbrt exp expm1 log log2 log10 log1p sin cos tan "
    "sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh hypot arctan2"
)


def _floor_divide(x: Array, y: Array) -> Array:
    if x.dtype.kind != "f":
        return jnp.where(y == 0, 0, jnp.floor_divide(x, y))
    quotient = x / y
    whole = jnp.where(y == 0, quotient, jnp.floor_divide(x, y))
    return jnp.where(whole == 0, jnp.copysign(whole, quotient), whole)


def _remainder(x: Array, y: Array) -> Array:
    rest = jnp.remainder(x, y)
    return jnp.copysign(rest, y) if x.dtype.kind == "f" else rest


def _gcd(x: Array, y: Array) -> Array:
    # jnp.gcd never ends for the lowest integer, whose absolute value fits only in an unsigned one.
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    return jnp.gcd(jnp.abs(x).astype(unsigned), jnp.abs(y).astype(unsigned)).astype(x.dtype)


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return lax.pow(x, y)

    # jnp.power reads only the lowest six bits of an integer exponent.
    def step(_: Array, state: _PowerState) -> _PowerState:
        result, base, bits = state
        return jnp.where(bits & 1, result * base, result), base * base, bits >> 1

    return lax.fori_loop(0, 8 * x.dtype.itemsize, step, (jnp.ones_like(x), x, y))[0]


def _cast(x: Array, *, to: np.dtype) -> Array:
    # XLA saturates, where NumPy wraps a number that fits a wider integer.
    if x.dtype.kind == "f" and to.kind in "iu" and to != np.uint64:
        x = x.astype(np.int64)
    return x.astype(to)


def _bitcast(x: Array, *, to: np.dtype) -> Array:
    return x.astype(to) if "b" in (x.dtype.kind, to.kind) else lax.bitcast_convert_type(x, to)


_OTHERS = {
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": jnp.fmod,
    "gcd": _gcd,
    "power": _power,
    "exp2": lambda x: lax.pow(jnp.full_like(x, 2), x),  # jnp.exp2 is not exact at integers
    "binary_exponent": lambda x: jnp.frexp(x)[1],
    "select": lax.select,
    "cast": _cast,
    "bitcast": _bitcast,
    "erf": special.erf,
    "erfc": special.erfc,
    "gammaln": special.gammaln,
    "logistic": special.expit,
    "psi": lambda x: jnp.where(x == 0, -1 / x, special.digamma(x)),
    **{name: getattr(special, name) for name in ("erfinv", "ndtri", "i0e", "i1e")},
    "random_bits": lambda *words: jnp.bitwise_xor(*threefry2x32_p.bind(*words)),
}
LOWERINGS: dict[str, Lowering] = {
    **{name: simple(getattr(jnp, name)) for name in _SAME_NAME.split()},
    **{name: simple(function) for name, function in _OTHERS.items()},
}
