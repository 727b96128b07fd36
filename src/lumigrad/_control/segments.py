"""How many steps of a `while_loop` reverse mode keeps at once.

It reserves memory for every step that the loop may take. If that is too much, the loop runs as
checkpointed segments of steps, which takes one more forward pass and the memory for one segment.
"""

import math
from collections.abc import Sequence

from .._autodiff.batching import BatchTracer
from .._core import Value, Variable

_SEGMENT_BYTES = 32 << 20
_SHORT_LOOP = 256  # never cut up, which also keeps a segment from being cut again


def segment_length(most_steps: int, stored: Sequence[Variable], operands: Sequence[Value]) -> int:
    """The steps in a segment, if each keeps `stored`. It may be more than `most_steps`."""
    if most_steps <= _SHORT_LOOP or not stored:
        return most_steps
    step_bytes = sum(v.nbytes for v in stored)
    step_bytes *= max(map(_batch_size, operands))
    return max(_SEGMENT_BYTES // max(step_bytes, 1), math.isqrt(most_steps))


def _batch_size(value: Value) -> int:
    """How many values this one stands for under lg.vmap."""
    return (
        value.stacked.shape[0] * _batch_size(value.stacked) if isinstance(value, BatchTracer) else 1
    )
