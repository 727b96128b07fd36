"""Conditions that are tested whenever the program runs: errors and guards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .._core import Primitive, Results, Tracer, Value, active
from .._core.tracebacks import Line, traceback_through
from .elementwise import equal, invert, select
from .reductions import first_position, positions, reduce_max, reduce_min
from .rules import no_derivative
from .shapes import broadcast, reduction_identity, with_batch


@dataclass(frozen=True)
class Failure:
    """An error whose message is a format string over the check's details."""

    kind: type[Exception]
    message: str
    # Where the user's code recorded the check. A replay runs none of it, yet its error shows these.
    lines: tuple[Line, ...] = field(default=(), kw_only=True, repr=False)

    def __call__(self, *details: Value) -> Exception:
        return self.kind(self.text(*details)).with_traceback(traceback_through(self.lines))

    def text(self, *details: Value) -> str:
        return self.message.format(*details)

    def __str__(self) -> str:
        return self.kind.__name__


def check(holds: Value, failure: Callable[..., BaseException], *details: Value) -> None:
    """Raise `failure(*details)` unless the boolean scalar `holds` is true. `failure` is hashable,
    and gets the details as NumPy values."""
    if isinstance(holds, Tracer) or not holds:
        if isinstance(failure, Failure) and not failure.lines and active.levels:
            failure = replace(failure, lines=active.levels[0].user_lines())
        check_p.bind(holds, *details, failure=failure)


def _evaluate(
    holds: np.ndarray, *details: np.ndarray, failure: Callable[..., BaseException]
) -> list[Value]:
    if not holds:
        raise failure(*(detail[()] for detail in details))
    return []


def _batch(
    _: Primitive,
    values: Sequence[Value],
    batched: Sequence[bool],
    *,
    failure: Callable[..., BaseException],
) -> Results:
    """Check the whole batch at once, and report the details of its first member that fails."""
    holds, *details = with_batch(values, batched)
    first = first_position(invert(holds), 0)

    def of_first_failure(detail: Value) -> Value:
        rows = broadcast(first, detail.shape, range(len(detail.shape)))
        lowest = reduction_identity("maximum", detail.dtype).item()
        return reduce_max(select(equal(positions(detail.shape, 0), rows), detail, lowest), [0])

    check(reduce_min(holds, [0]), failure, *map(of_first_failure, details))
    return [], []


check_p = Primitive(
    "check",
    evaluate=_evaluate,
    infer=lambda *types, failure: [],
    jvp=no_derivative,
    batch=_batch,
    multiple_results=True,
    effect=True,
)
