"""Optimisers, links to chain them with, and learning-rate schedules."""

from .._core import tracebacks as _tracebacks
from ._adam import AdaBelief, Adam, Adamax, AdamW, NAdam, RAdam
from ._adaptive import Adadelta, Adagrad, RMSprop
from ._descent import SGD, Lion, Rprop
from ._links import Accumulate, ClipNorm, ClipValue, WeightDecay, chain
from ._optimizer import Optimizer
from ._schedules import CosineDecay, ExponentialDecay, OneCycle, StepDecay, Warmup

__all__ = [
    "SGD",
    "Accumulate",
    "AdaBelief",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "ClipNorm",
    "ClipValue",
    "CosineDecay",
    "ExponentialDecay",
    "Lion",
    "NAdam",
    "OneCycle",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "StepDecay",
    "Warmup",
    "WeightDecay",
    "chain",
]

_tracebacks.shorten_public_tracebacks(globals())
