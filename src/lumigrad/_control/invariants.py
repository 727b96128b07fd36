"""Moving work that is the same at every step out of a loop, before it is differentiated.

A body that slices its weights from a flat vector then takes the weights themselves as operands, so
reverse mode adds to each weight's gradient at a step, and not to the whole vector's.
"""

from collections.abc import Sequence

import numpy as np

from .. import _primitives as P
from .._core import Graph, Value

# These views are free inside the body, but as operands of the loop they might have to be copied.
_REPEATED_INSIDE = {P.transpose_p, P.broadcast_p, P.unfold_p}


def hoisted(body: Graph, consts: Sequence[Value], always_runs: bool) -> tuple[Graph, list[Value]]:
    """The body without its invariant work, and the consts that it then takes. Only views move
    unless the body `always_runs`, or a NaN could reach the gradient of a loop that takes no
    steps."""
    fixed = body.inputs[: len(consts)]
    invariant = set(fixed)
    outside, inside = [], []
    for node in body.nodes:
        moves = (
            (always_runs or node.primitive.view)
            and all(v in invariant or v.constant is not None for v in node.inputs)
            and not node.has_effect
        )
        if moves:
            invariant.update(node.outputs)
            outside.append(node)
        if not moves or node.primitive in _REPEATED_INSIDE:
            inside.append(node)
    nodes = Graph((), tuple(inside), body.outputs).pruned().nodes
    invariant.difference_update(v for node in nodes for v in node.outputs)
    read = dict.fromkeys([*(v for node in nodes for v in node.inputs), *body.outputs])
    operands = tuple(v for v in read if v in invariant)
    with np.errstate(all="ignore"):
        values = Graph(fixed, tuple(outside), operands).pruned()(*consts)
    return Graph((*operands, *body.inputs[len(consts) :]), nodes, body.outputs), values
