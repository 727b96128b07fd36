"""Helpers for testing differentiable code."""

from .._core import tracebacks as _tracebacks
from ._gradients import check_grads

__all__ = ["check_grads"]

_tracebacks.shorten_public_tracebacks(globals())
