"""Initialisers: functions `(rng, shape) -> array` for a layer's `init_weight` and `init_bias`."""

from .._core import tracebacks as _tracebacks
from ._initializers import (
    Initializer,
    glorot_normal,
    glorot_uniform,
    identity,
    kaiming_normal,
    kaiming_uniform,
    lecun_normal,
    lecun_uniform,
    normal,
    ones,
    orthogonal,
    sparse,
    truncated_normal,
    uniform,
    zeros,
)

__all__ = [
    "Initializer",
    "glorot_normal",
    "glorot_uniform",
    "identity",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "sparse",
    "truncated_normal",
    "uniform",
    "zeros",
]

_tracebacks.shorten_public_tracebacks(globals())
