"""Loops and branches that stay loops and branches when compiled, with their rules."""

from .branch import cond_p
from .checkpointing import checkpoint
from .invariants import hoisted
from .loop import ScanOptions, scan_p, scan_values
from .structured import LoopError, cond, scan, step_count, while_loop

__all__ = [
    "LoopError",
    "ScanOptions",
    "checkpoint",
    "cond",
    "cond_p",
    "hoisted",
    "scan",
    "scan_p",
    "scan_values",
    "step_count",
    "while_loop",
]
