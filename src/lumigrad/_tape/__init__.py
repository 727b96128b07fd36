"""Recording and replay: guards, captured values and caches."""

from .compiled import Compiled, jit
from .recorder import GuardFailure
from .recording import Outcome, Recording
from .refusal import Fallback
from .replayer import Replayer
from .twins import are_twins
from .watch import Watch

__all__ = [
    "Compiled",
    "Fallback",
    "GuardFailure",
    "Outcome",
    "Recording",
    "Replayer",
    "Watch",
    "are_twins",
    "jit",
]
