"""Kernels: hashable descriptions, each of which emits one function of pointers and a work range."""

from .access import SIGNATURE, Access, lanes_for
from .formula import Formula, Store, Term
from .loop import CumulativeKernel, LoopKernel
from .packing import Panel
from .product import ProductKernel, Tile
from .transpose import TransposeKernel

Kernel = LoopKernel | CumulativeKernel | ProductKernel | TransposeKernel

__all__ = [
    "SIGNATURE",
    "Access",
    "CumulativeKernel",
    "Formula",
    "Kernel",
    "LoopKernel",
    "Panel",
    "ProductKernel",
    "Store",
    "Term",
    "Tile",
    "TransposeKernel",
    "lanes_for",
]
