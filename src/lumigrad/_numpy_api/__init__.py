"""NumPy's functions, promotion and views, for traced and device values alike."""

from .array import Traced, TracedArray, TracedScalar
from .convert import (
    assign,
    broadcast_together,
    is_numeric,
    is_weak,
    promote,
    unwrap,
    wrap,
    wrap_array,
    wrap_like,
)
from .storage import View

__all__ = [
    "Traced",
    "TracedArray",
    "TracedScalar",
    "View",
    "assign",
    "broadcast_together",
    "is_numeric",
    "is_weak",
    "promote",
    "unwrap",
    "wrap",
    "wrap_array",
    "wrap_like",
]
