"""`scipy.fft`. Its Fourier transforms are NumPy's, and the others products with a matrix."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import scipy.fft

from ..._core import Value
from ..._core.errors import ArgumentError
from ..._core.substituted import SUBSTITUTED
from ..._core.typing import Operand
from ..._numpy_api import as_array
from ..._numpy_api.convert import real_value
from .arguments import inexact, unsupported

__all__ = SUBSTITUTED["scipy.fft"]

_LONGEST_MATRIX = 4096


def _fourier(name: str) -> Callable[..., Value]:
    def along_one(
        x: Value,
        n: Value = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Value:
        return getattr(np.fft, name)(as_array(x), n, axis, norm)

    def along_many(
        x: Value,
        s: Value = None,
        axes: Operand = (-2, -1) if name[-1] == "2" else None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Value:
        x = as_array(x)
        return getattr(np.fft, name)(x, *_lengths_and_axes(s, axes, x.ndim), norm)

    return along_many if name[-1] in "2n" else along_one


def _lengths_and_axes(s: Value, axes: Operand, ndim: int) -> tuple[list[int] | None, list[int]]:
    lengths = None if s is None else np.atleast_1d(real_value(s, "a transform's shape")).tolist()
    if axes is None:
        axes = range(-(ndim if lengths is None else len(lengths)), 0)
    axes = np.atleast_1d(axes).tolist()
    if lengths is not None and len(lengths) != len(axes):
        raise ArgumentError(f"scipy.fft: s={s} and axes={axes} need the same length.")
    return lengths, axes


@lru_cache(maxsize=16)
def _matrix(
    name: str, size: int, kind: int, n: Value, norm: str | None, orthogonalize: bool | None
) -> np.ndarray:
    return getattr(scipy.fft, name)(np.eye(size), kind, n, -1, norm, orthogonalize=orthogonalize)


def _trigonometric(name: str) -> Callable[..., Value]:
    def along_one(
        x: Value,
        type: int = 2,
        n: Value = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Value:
        x = np.moveaxis(inexact(x)[0], axis, -1)
        if x.shape[-1] > _LONGEST_MATRIX:
            raise unsupported(f"scipy.fft.{name}", f"more than {_LONGEST_MATRIX} points on an axis")
        n = real_value(n, "a transform's length")
        matrix = _matrix(
            name[:-1] if name[-1] == "n" else name, x.shape[-1], type, n, norm, orthogonalize
        )
        return np.moveaxis(x @ matrix.astype(x.real.dtype), -1, axis)

    def along_many(
        x: Value,
        type: int = 2,
        s: Value = None,
        axes: Operand = None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Value:
        x = as_array(x)
        lengths, axes = _lengths_and_axes(s, axes, x.ndim)
        for n, axis in zip(lengths or [-1] * len(axes), axes, strict=True):
            x = along_one(x, type, None if n == -1 else n, axis, norm, orthogonalize=orthogonalize)
        return x

    return along_many if name.endswith("n") else along_one


globals().update({name: (_fourier if "fft" in name else _trigonometric)(name) for name in __all__})
