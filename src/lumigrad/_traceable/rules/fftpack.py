"""`scipy.fftpack`, whose complex transforms are those of `scipy.fft` under older options."""

from collections.abc import Callable

from ..._core import Value
from ..._core.substituted import SUBSTITUTED
from ..._core.typing import Operand
from . import fft as modern

__all__ = SUBSTITUTED["scipy.fftpack"]


def _rule(name: str) -> Callable[..., Value]:
    transform = getattr(modern, name)

    def along_one(x: Value, n: Value = None, axis: int = -1, overwrite_x: bool = False) -> Value:
        return transform(x, n, axis)

    def along_many(
        x: Value, shape: Operand = None, axes: Operand = None, overwrite_x: bool = False
    ) -> Value:
        return transform(x, shape) if axes is None else transform(x, shape, axes)

    return along_many if name[-1] in "2n" else along_one


globals().update({name: _rule(name) for name in __all__})
