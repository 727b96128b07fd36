"""Stops a vanishing gradient from slowing a long backward loop.

Arithmetic on subnormal numbers is up to a hundred times slower, and a cotangent that decays into
them may stay there, since halving the smallest one can round back up to it. The process's
floating-point mode is not ours to change, so the carries are flushed explicitly.
"""

import numpy as np

from .. import _primitives as P
from .._control import scan_p
from .._core import BOOL, Graph, Node, Variable, full
from .scans import Scan

# A cotangent hardly falls through the whole range of float32 in fewer steps.
_LEAST_STEPS = 64


def flush_vanishing_gradients(graph: Graph) -> Graph:
    """The graph with subnormal carries set to zero in each long backward loop."""
    if not any(node.primitive is scan_p for node in graph.nodes):
        return graph
    return Graph(graph.inputs, tuple(map(_flushing, graph.nodes)), graph.outputs)


def _flushing(node: Node) -> Node:
    if (
        node.primitive is not scan_p
        or not node.params["backward"]
        or node.params["length"] < _LEAST_STEPS
    ):
        return node
    scan = Scan.of(node)
    # A carry that is only added to is an accumulator, which does not decay.
    decaying = {v for step in scan.nodes if step.primitive is not P.add for v in step.inputs}
    decaying.update(
        v for step in scan.nodes if not decaying.isdisjoint(step.outputs) for v in step.inputs
    )
    producers = {v: step for step in scan.nodes for v in step.outputs}
    for i, ((_, carried), (final, result)) in enumerate(
        zip(scan.carried_in, scan.carried_out, strict=True)
    ):
        shape, dtype = result.shape, result.dtype
        if carried in decaying and dtype.char in "fd" and not _changes_little(result, producers):
            least, zero = (
                Variable(shape, dtype, full(shape, x, dtype)) for x in (np.finfo(dtype).tiny, 0)
            )
            size, small, flushed = (Variable(shape, kind) for kind in (dtype, BOOL, dtype))
            scan.nodes += [
                Node(P.absolute, (result,), (size,), {}),
                Node(P.less, (size, least), (small,), {}),
                Node(P.select_p, (small, zero, result), (flushed,), {}),
            ]
            scan.carried_out[i] = (final, flushed)
    return scan.node()


def _changes_little(result: Variable, producers: dict[Variable, Node]) -> bool:
    """Whether a step writes only a few elements of a carry, so that flushing all of it would cost
    far more than the step does."""
    written, variable = 0, result
    while step := producers.get(variable):
        if step.primitive.overwrites:
            written += step.inputs[1].size
        elif step.primitive not in (P.reshape_p, P.transpose_p):
            return False
        variable = step.inputs[0]
    return 0 < 4 * written < result.size
