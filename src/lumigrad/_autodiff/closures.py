"""The error for a custom rule that reaches a traced value through its closure."""

from __future__ import annotations

from collections.abc import Sequence

from .._core import Level, Tracer, Value
from .._core.errors import TraceError


def closure_error() -> TraceError:
    return TraceError(
        "a function with a custom rule, or its rule, closes over a value that is being "
        "differentiated or batched. Pass that value as an argument."
    )


def require_below(level: Level, values: Sequence[Value | None]) -> None:
    """Raise unless a rule's results belong to levels below `level`. They do not if the user's code
    in the rule used a value from its closure."""
    if any(isinstance(value, Tracer) and value.level.rank >= level.rank for value in values):
        raise closure_error()
