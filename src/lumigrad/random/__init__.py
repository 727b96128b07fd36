"""Random numbers for differentiated and compiled functions.

A draw is a pure function of its key, so the same key gives the same numbers on every backend.
Split a key for each use.
"""

from .._core import tracebacks as _tracebacks
from ._draws import bernoulli, categorical, integers, normal, permutation, uniform
from ._keys import fold_in, key, split

__all__ = [
    "bernoulli",
    "categorical",
    "fold_in",
    "integers",
    "key",
    "normal",
    "permutation",
    "split",
    "uniform",
]

_tracebacks.shorten_public_tracebacks(globals())
