"""Rewrites and analyses of graphs. None of them knows any particular model."""

from .axes import axis_labels, product_sizes
from .fusion import Group, Schedule, fuse
from .gathers import move_products, moves_rows
from .layout import lane_axes
from .loops import trim_loops
from .native_rules import NATIVE_RULES
from .rolling import roll_loops
from .row_blocks import block_rows
from .scans import Scan
from .score_tiles import tile_scores
from .simplify import simplify
from .underflow import flush_vanishing_gradients

__all__ = [
    "NATIVE_RULES",
    "Group",
    "Scan",
    "Schedule",
    "axis_labels",
    "block_rows",
    "flush_vanishing_gradients",
    "fuse",
    "lane_axes",
    "move_products",
    "moves_rows",
    "product_sizes",
    "roll_loops",
    "simplify",
    "tile_scores",
    "trim_loops",
]
