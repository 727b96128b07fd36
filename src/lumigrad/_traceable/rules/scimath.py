"""`np.emath`, whose results become complex if any argument lies outside the real domain."""

from collections.abc import Callable

import numpy as np

from ..._core import Value
from ..._core.substituted import SUBSTITUTED
from ..._numpy_api import as_array

__all__ = SUBSTITUTED["numpy.lib.scimath"]


def _extended(name: str) -> Callable[[Value], Value]:
    def rule(x: Value) -> Value:
        x = as_array(x)
        if x.dtype.kind != "c" and np.any(abs(x) > 1 if name.startswith("arc") else x < 0):
            x = x.astype(np.result_type(x, 1j))
        return getattr(np, name)(x)

    return rule


globals().update({name: _extended(name) for name in __all__})
