"""The discrete Fourier transform along one axis, which is linear."""

import numpy as np

from .._core import ArrayType, Linear, Primitive, Shape, Value, complex_dtype, real_dtype
from .._core.errors import GraphError
from .complex_numbers import by_parts, conjugate
from .dependence import largest
from .elementwise import multiply
from .rules import linear
from .shapes import broadcast, without

# The `norm` under which the opposite transform has the same scale.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def fft(transform: str, x: Value, axis: int, length: int, norm: str) -> Value:
    """NumPy's "fft", "ifft", "rfft" or "irfft" of a signal of `length` samples. Nothing is padded,
    cut or cast: `x` has the size and the dtype that the transform takes."""
    return fft_p.bind(x, transform=transform, axis=axis, length=length, norm=norm)


def half_spectrum_size(length: int) -> int:
    """How many frequencies determine a real signal."""
    return length // 2 + 1


def multiplicities(length: int) -> np.ndarray:
    """How often each entry of a real signal's half spectrum occurs in the whole. Only the zero
    frequency, and the highest of an even length, are their own conjugates."""
    return np.where(2 * np.arange(half_spectrum_size(length)) % length == 0, 1.0, 2.0)


def along_axis(vector: np.ndarray, shape: Shape, axis: int) -> Value:
    """A constant of `shape` that varies along `axis` alone."""
    return broadcast(vector, shape, without(range(len(shape)), [axis]))


def _evaluate(x: np.ndarray, *, transform: str, axis: int, length: int, norm: str) -> np.ndarray:
    return getattr(np.fft, transform)(x, length, axis, norm)


def _infer(x: ArrayType, *, transform: str, axis: int, length: int, norm: str) -> ArrayType:
    half = half_spectrum_size(length)
    before, after = {"rfft": (length, half), "irfft": (half, length)}.get(transform, [length] * 2)
    if x.shape[axis] != before or (x.dtype.kind == "c") == (transform == "rfft"):
        raise GraphError(f"{transform}: {x} does not fit the length {length} along axis {axis}")
    dtype = real_dtype(x.dtype) if transform == "irfft" else complex_dtype(x.dtype)
    return ArrayType((*x.shape[:axis], after, *x.shape[axis + 1 :]), dtype)


def _transpose(
    cotangent: Value, x: Linear, *, transform: str, axis: int, length: int, norm: str
) -> list[Value]:
    if transform in ("fft", "ifft"):  # their matrices are symmetric
        return [fft(transform, cotangent, axis, length, norm)]

    def weighted(spectrum: Value, weights: np.ndarray) -> Value:
        spread = along_axis(weights.astype(real_dtype(x.dtype)), spectrum.shape, axis)
        return by_parts(lambda part: multiply(part, spread), conjugate(spectrum))

    # irfft counts most frequencies twice, and rfft gives each once.
    counts, norm = multiplicities(length), OPPOSITE_NORM[norm]
    if transform == "rfft":
        return [fft("irfft", weighted(cotangent, 1 / counts), axis, length, norm)]
    return [weighted(fft("rfft", cotangent, axis, length, norm), counts)]


fft_p = Primitive(
    "fft",
    evaluate=_evaluate,
    infer=_infer,
    jvp=linear,
    transpose=_transpose,
    batch=lambda primitive, values, batched, *, axis, **params: primitive.bind(
        values[0], axis=axis + 1, **params
    ),
    # It has no `labels`, or the compiler could cut it into blocks of rows that each call Python.
    dependence=lambda marks, *_, axis, **params: [largest(marks[0], [axis])],
)
