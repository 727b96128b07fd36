"""Loss functions, `(pred, target, *, reduction="mean", sample_weight=None)`."""

from .._core import tracebacks as _tracebacks
from ._accuracy import accuracy
from ._binary import (
    binary_cross_entropy_with_logits,
    binary_focal,
    contrastive,
    dice,
    hinge,
    squared_hinge,
)
from ._classes import cross_entropy, focal, kl_divergence
from ._ctc import ctc
from ._regression import gaussian_nll, huber, mae, mse, msle, poisson

__all__ = [
    "accuracy",
    "binary_cross_entropy_with_logits",
    "binary_focal",
    "contrastive",
    "cross_entropy",
    "ctc",
    "dice",
    "focal",
    "gaussian_nll",
    "hinge",
    "huber",
    "kl_divergence",
    "mae",
    "mse",
    "msle",
    "poisson",
    "squared_hinge",
]

_tracebacks.shorten_public_tracebacks(globals())
