"""NumPy's functions, promotion and views, for traced and device values alike."""

# Importing a family of functions registers its rules.
from . import (  # noqa: F401
    calculus,
    complex_numbers,
    creation,
    diagonals,
    einsum,
    elementwise,
    fourier,
    joining,
    linalg,
    methods,
    operators,
    padding,
    products,
    reductions,
    sets,
    shapes,
    sorting,
    statistics,
    taking,
)
from .array import Traced, TracedArray, TracedScalar
from .convert import (
    as_array,
    assign,
    is_numeric,
    is_weak,
    unwrap,
    wrap,
    wrap_array,
    wrap_like,
)
from .ordering import uneven_strides, with_strides
from .resident import is_resident
from .storage import View, order_uses

methods.attach()
operators.attach()

__all__ = [
    "Traced",
    "TracedArray",
    "TracedScalar",
    "View",
    "as_array",
    "assign",
    "is_numeric",
    "is_resident",
    "is_weak",
    "order_uses",
    "uneven_strides",
    "unwrap",
    "with_strides",
    "wrap",
    "wrap_array",
    "wrap_like",
]
