"""Layers: frozen descriptions of functions `(x, params, state) -> (y, state)`."""

from ._containers import (
    Branch,
    Chain,
    Lambda,
    Maxout,
    PairwiseFusion,
    Parallel,
    Repeated,
    SkipConnection,
)
from ._layer import Layer
from ._linear import Bilinear, Dense, Scale
from ._setup import setup, testmode, trainmode

__all__ = [
    "Bilinear",
    "Branch",
    "Chain",
    "Dense",
    "Lambda",
    "Layer",
    "Maxout",
    "PairwiseFusion",
    "Parallel",
    "Repeated",
    "Scale",
    "SkipConnection",
    "setup",
    "testmode",
    "trainmode",
]
