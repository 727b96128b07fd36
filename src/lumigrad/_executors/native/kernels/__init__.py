"""Kernels. Each is a hashable description that emits one function, which takes operand addresses
and a range of work items.

A kernel's `counts` are the trip counts of its outer loops. The first `shared` of those are
flattened into work items, which threads can share.
"""

from .access import SIGNATURE, OperandLayout, lanes_for
from .formula import Formula, StoreOp, Term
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
    "CumulativeKernel",
    "Formula",
    "Kernel",
    "LoopKernel",
    "OperandLayout",
    "Panel",
    "ProductKernel",
    "RecurrenceKernel",
    "RoutineKernel",
    "StoreOp",
    "Term",
    "Tile",
    "TransposeKernel",
    "general_form",
    "has_long_sums",
    "lanes_for",
    "summed_runs",
    "widest_tile",
]
