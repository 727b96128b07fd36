"""Optimisers, links to chain them with, and learning-rate schedules."""

from .._core import tracebacks as _tracebacks
from ._adam import AdaBelief, Adam, Adamax, AdamW, NAdam, OAdam, RAdam
from ._adaptive import Adadelta, Adagrad, RMSprop
from ._descent import SGD, Lion, Rprop
from ._groups import groups
from ._links import Accumulate, ClipNorm, ClipValue, SignDecay, WeightDecay, chain
from ._matrices import SOAP, Muon
from ._optimizer import Optimizer
from ._schedules import CosineDecay, ExponentialDecay, OneCycle, StepDecay, Warmup

__all__ = [
    "SGD",
    "SOAP",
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
    "Muon",
    "NAdam",
    "OAdam",
    "OneCycle",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SignDecay",
    "StepDecay",
    "Warmup",
    "WeightDecay",
    "chain",
    "groups",
]

_tracebacks.shorten_public_tracebacks(globals())
