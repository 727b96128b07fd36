"""NumPy's functions, promotion and views, for traced and device values alike.

NumPy hands a call with a traced operand to `dispatch` or `ufunc_protocol`, which finds its rule.
The rule takes each operand's immutable value with `unwrap`, applies primitives, and gives the
result back with `wrap`.

Our other array-like classes, such as `ComponentArray`, have a method `__lumigrad_array__`. It gives
their contents as a plain or traced array, which `unwrap` and `as_array` then take in their place.
"""

# Importing a family of functions registers its rules, and importing `methods` and `operators` gives
# the traced classes their members.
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
    norms,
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
