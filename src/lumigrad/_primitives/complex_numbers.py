"""Taking complex numbers apart, and putting them together.

These are linear over the reals only. Every transpose is taken under the pairing
`real(sum(cotangent * tangent))`, which conjugates nothing, so the rules of products and of
holomorphic functions serve real and complex values alike. Reverse mode conjugates once on the way
in and once on the way out.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .._core import ArrayType, Primitive, Value, complex_dtype, real_dtype, zeros
from .._core.errors import GraphError
from .elementwise import absolute, negative, same_labels
from .rules import linear
from .shapes import with_batch
from .transcendental import hypot


def _define(
    name: str,
    evaluate: Callable[..., Value],
    dtype: Callable[[np.dtype], np.dtype],
    transpose: Callable[..., Sequence[Value]],
) -> Primitive:
    """A linear primitive. It is not `elementwise`, since no fused kernel holds a complex value."""

    def infer(*types: ArrayType) -> ArrayType:
        if len(set(types)) > 1:
            raise GraphError(f"{name}: operands differ: {', '.join(map(str, types))}")
        return ArrayType(types[0].shape, dtype(types[0].dtype))

    return Primitive(
        name,
        evaluate=evaluate,
        infer=infer,
        jvp=linear,
        transpose=transpose,
        batch=lambda primitive, values, batched: primitive.bind(*with_batch(values, batched)),
        labels=same_labels,
        keeps_positions=True,
    )


def real(z: Value) -> Value:
    """The real part of a value of any dtype."""
    return real_p.bind(z) if z.dtype.kind == "c" else z


def imag(z: Value) -> Value:
    """The imaginary part of a value of any dtype."""
    return imag_p.bind(z) if z.dtype.kind == "c" else zeros(z)


def conjugate(z: Value) -> Value:
    """The conjugate of a value of any dtype."""
    return conjugate_p.bind(z) if z.dtype.kind == "c" else z


def make_complex(x: Value, y: Value) -> Value:
    """x + iy, for two values of one shape, both float32 or both float64."""
    return complex_p.bind(x, y)


def magnitude(z: Value) -> Value:
    """The absolute value of a real or complex value, which is real."""
    return hypot(real(z), imag(z)) if z.dtype.kind == "c" else absolute(z)


def by_parts(function: Callable[[Value], Value], z: Value) -> Value:
    """A real function, applied to each part of a value that may be complex."""
    if z.dtype.kind != "c":
        return function(z)
    return make_complex(function(real(z)), function(imag(z)))


def split_parts(values: Iterable[Value]) -> list[Value]:
    """`values`, with the real and the imaginary part in place of each complex one."""
    return [part for z in values for part in ((real(z), imag(z)) if z.dtype.kind == "c" else [z])]


def join_parts(parts: Iterable[Value], types: Iterable[ArrayType]) -> list[Value]:
    """The values of `types` that `split_parts` took apart."""
    rest = iter(parts)
    return [
        make_complex(next(rest), next(rest)) if like.dtype.kind == "c" else next(rest)
        for like in types
    ]


def _complex_evaluate(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # x + 1j * y would turn an infinite y into a NaN real part, and lose the signs of zeros.
    result = np.empty(x.shape, complex_dtype(x.dtype))
    result.real, result.imag = x, y
    return result


real_p = _define("real", np.real, real_dtype, lambda c, z: [make_complex(c, zeros(c))])
imag_p = _define("imag", np.imag, real_dtype, lambda c, z: [make_complex(zeros(c), negative(c))])
conjugate_p = _define("conjugate", np.conjugate, complex_dtype, lambda c, z: [conjugate(c)])
complex_p = _define(
    "complex", _complex_evaluate, complex_dtype, lambda c, x, y: [real(c), negative(imag(c))]
)
