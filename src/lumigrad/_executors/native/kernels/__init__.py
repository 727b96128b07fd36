"""Kernels. Each is a hashable description that emits one function, which takes operand addresses
and a range of work items.

A kernel's `counts` are the trip counts of its outer loops. The first `shared` of those are
flattened into work items, which threads can share.
"""

from .access import SIGNATURE, Access, lanes_for
from .formula import Formula, Store, Term
from .general import general_form
from .loop import CumulativeKernel, LoopKernel, has_long_sums, widest_tile
from .packing import Panel
from .product import ProductKernel, Tile, summed_runs
from .recurrence import RecurrenceKernel
from .routine import RoutineKernel
from .transpose import TransposeKernel

Kernel = (
    LoopKernel
    | CumulativeKernel
    | ProductKernel
    | TransposeKernel
    | RoutineKernel
    | RecurrenceKernel
)

__all__ = [
    "SIGNATURE",
    "Access",
    "CumulativeKernel",
    "Formula",
    "Kernel",
    "LoopKernel",
    "Panel",
    "ProductKernel",
    "RecurrenceKernel",
    "RoutineKernel",
    "Store",
    "Term",
    "Tile",
    "TransposeKernel",
    "general_form",
    "has_long_sums",
    "lanes_for",
    "summed_runs",
    "widest_tile",
]
