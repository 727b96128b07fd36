"""Loops and branches that stay loops and branches when compiled, with their rules."""

from .branch import cond_p, cond_values
from .loop import Loop, scan_p, scan_values
from .structured import cond, scan, while_loop

__all__ = ["Loop", "cond", "cond_p", "cond_values", "scan", "scan_p", "scan_values", "while_loop"]
