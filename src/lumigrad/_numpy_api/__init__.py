"""NumPy's functions, promotion and views, for traced and device values alike."""

from . import creation, elementwise, joining, methods, operators, products, reductions, shapes  # noqa: F401
from .array import Traced, TracedArray, TracedScalar
from .convert import (
    as_array,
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

methods.attach()
operators.attach()

__all__ = [
    "Traced",
    "TracedArray",
    "TracedScalar",
    "View",
    "as_array",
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
