"""Rewrites and analyses of graphs. `_executors/native/program.py` gives the order in which they
run.

Some terms that they share:

- A *product* is a `contract` node. Its *labels* name the axes of its operands, as in `np.einsum`.
- A *view* is a node that only changes strides, such as a slice or a transposition.
- A *stack* is an array with one *row* for each step of a loop.
- A *batch* is an axis along which the work is independent. Its positions are called rows too.
- The *lanes* are the elements of a SIMD vector. One axis of each kernel lies along them.
"""

from .axes import axis_labels, product_sizes
from .fusion import Group, KernelSchedule, fuse
from .gathers import NARROWEST_ROW, move_products, moves_rows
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
    "NARROWEST_ROW",
    "NATIVE_RULES",
    "Group",
    "KernelSchedule",
    "Scan",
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
