"""Helpers for testing differentiable code."""

from ._gradients import check_grads

__all__ = ["check_grads"]
