"""Rewrites work on complex numbers as work on their real and imaginary parts."""

from .splitting import split_complex

__all__ = ["split_complex"]
