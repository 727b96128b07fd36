"""Recording and replay: guards, captured values and caches."""

from .compiled import Compiled, jit
from .recorder import GuardFailure
from .recording import Outcome, Recording
from .refusal import Fallback
from .replayer import Replayer
from .watch import Watch

__all__ = [
    "Compiled",
    "Fallback",
    "GuardFailure",
    "Outcome",
    "Recording",
    "Replayer",
    "Watch",
    "jit",
]
