"""How much of an open-ended loop reverse mode keeps at once.

It reserves room for every step that a loop may take. Where that is much, the loop runs in
checkpointed windows of steps, which takes one more forward pass and room for one window.
"""

import math
from collections.abc import Sequence

from .._autodiff.batching import BatchTracer
from .._core import Value, Variable

_WINDOW_BYTES = 32 << 20
_SHORT_LOOP = 256  # never cut up, which also keeps a window from being cut again


def window_length(most_steps: int, stored: Sequence[Variable], operands: Sequence[Value]) -> int:
    """The steps in a window, if each keeps `stored`. It may be more than `most_steps`."""
    if most_steps <= _SHORT_LOOP or not stored:
        return most_steps
    step_bytes = sum(math.prod(v.shape) * v.dtype.itemsize for v in stored)
    step_bytes *= max(map(_lanes, operands))
    return max(_WINDOW_BYTES // max(step_bytes, 1), math.isqrt(most_steps))


def _lanes(value: Value) -> int:
    """How many values this one stands for under lg.vmap."""
    return value.lanes.shape[0] * _lanes(value.lanes) if isinstance(value, BatchTracer) else 1
