"""The level that records tangents for reverse mode, and how a rule knows that it is under one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._core import GraphBuilder, GraphTracer, Value
from .._core.errors import TraceError
from .batching import BatchTracer
from .chain_rule import JVPTracer


class LinearBuilder(GraphBuilder):
    """Records what happens to tangents, while primals are computed as usual."""

    # Large constants here are activations, which are not worth comparing.
    shared_constant_size = 64

    def concrete(self, tracer: GraphTracer, use: str) -> np.ndarray:
        raise TraceError(
            f"{use}: a derivative rule asked for the value of a tangent. A rule must be linear "
            "in its tangents, and may branch only on primal values."
        )


def will_transpose(tangents: Sequence[Value | None]) -> bool:
    """Whether these tangents belong to reverse mode. A JVP rule must then keep the work on them
    apart from the work on primals."""
    for tangent in tangents:
        while isinstance(tangent, BatchTracer | JVPTracer):
            tangent = tangent.stacked if isinstance(tangent, BatchTracer) else tangent.primal
        if isinstance(tangent, GraphTracer) and isinstance(tangent.level, LinearBuilder):
            return True
    return False
