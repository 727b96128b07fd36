"""Levels of transformation, and the values that belong to them.

Each running transformation is a level with a fresh rank. A primitive applied to values of several
levels goes to the highest, which keeps nested derivatives apart.
"""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import FrameType
from typing import Any, Self, TypeAlias

import numpy as np

from .diagnosis import clearer_error
from .errors import TraceError, trace_errors
from .tracebacks import Line, is_hidden, user_frames, warn
from .types import Shape

# A Tracer, a NumPy array or a NumPy scalar. Nothing ever writes to one.
Value: TypeAlias = Any
# A function from values to a sequence of values, which is what transformations work on.
ValueFunction: TypeAlias = Callable[..., Sequence[Value]]
# What a primitive gives: a Value, or a list of them if it has multiple results.
Results: TypeAlias = Any
# A primitive's keyword parameters, whose names and types are its own.
PrimitiveParams: TypeAlias = dict[str, Any]


class _ThreadState(threading.local):
    """The running transformations of one thread, outermost first."""

    def __init__(self) -> None:
        self.levels: list[Level] = []
        # The innermost control-flow body. Work on outer values has to stay inside it, or a
        # branch that is not taken would still run.
        self.body: Level | None = None


active = _ThreadState()
_ranks = itertools.count(1)


class Level:
    """One running transformation; a context manager."""

    is_body = False  # whether it records the body of a loop, a branch or a checkpoint
    # Called in reverse order once the level has finished, with whether an error ended it.
    # `lg.traceable` adds one, to remove the traced values that were stored in outside objects.
    finalizers: tuple[Callable[[bool], None], ...] = ()

    def __init__(self) -> None:
        self.rank = next(_ranks)
        self.finished = False
        # For `explain`: the shape of each float32 array that was promoted to float64, and the
        # user's line that did it. Only the outermost level collects them.
        self.promotions: list[tuple[Shape, tuple[Line, ...]]] = []
        self._caller: FrameType | None = None
        self._outer_errors: list[Exception] | None = None

    def process(self, primitive: Any, values: Sequence[Value], params: PrimitiveParams) -> Results:
        """Apply a `Primitive` to values, none of which belongs to a higher level. Its `bind` calls
        this, which is why its module imports this one and not the reverse."""
        raise NotImplementedError

    def owns(self, value: Value) -> bool:
        return isinstance(value, Tracer) and value.level is self

    def user_lines(self) -> tuple[Line, ...]:
        """The user's running lines, innermost first, up to where this outermost level began."""
        inside = itertools.takewhile(lambda frame: frame is not self._caller, user_frames())
        return tuple(map(Line.of, inside))

    def __enter__(self) -> Self:
        if not active.levels:
            self._caller = next(user_frames(), None)
            self._outer_errors, trace_errors.made = trace_errors.made, []
        # Compiled code cannot warn about overflow, and derivative rules would warn about values
        # that the user never wrote.
        self._quiet = np.errstate(all="ignore")
        self._quiet.__enter__()
        self._outer_body = active.body
        active.levels.append(self)
        if self.is_body:
            active.body = self
        return self

    def __exit__(self, *exception: object) -> None:
        self.finished, self._caller = True, None
        active.body = self._outer_body
        del active.levels[active.levels.index(self) :]
        self._quiet.__exit__(None, None, None)
        error = exception[1]
        if self.finalizers:
            with ExitStack() as stack:  # each one runs, even if another raises
                for finalizer in vars(self).pop("finalizers"):
                    stack.callback(finalizer, error is not None)
        if not active.levels:
            made, trace_errors.made = trace_errors.made, self._outer_errors
            if made and error is None:
                _warn_of_caught(made)
        if isinstance(error, Exception) and (better := clearer_error(error)) is not None:
            # The user's frames belong to the error that they will read, and are shown once.
            better.__traceback__, error.__traceback__ = error.__traceback__, None
            raise better from better.__cause__


def _warn_of_caught(errors: list[Exception]) -> None:
    """Code such as `except Exception: return -np.inf` turns a TraceError into a wrong answer."""
    for error in errors:
        catcher = error.__traceback__  # it begins at the frame that caught the error
        if catcher is not None and not is_hidden(catcher.tb_frame):
            code = catcher.tb_frame.f_code
            warn(
                f"{code.co_name} ({code.co_filename}:{catcher.tb_lineno}) caught an error that "
                f"only traced values cause, so its result may not be the plain call's: {error}"
            )
            return


class Tracer:
    """An immutable value that belongs to a level."""

    __slots__ = ("dtype", "level", "shape")
    level: Level
    shape: Shape
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> Level | None:
        """The `DeviceLevel` that holds the real value, unless that is the CPU."""
        return None

    def concrete(self, use: str) -> np.ndarray:
        """The real value, for Python to act on; `use` names the operation in errors."""
        raise NotImplementedError

    def peek(self) -> np.ndarray | None:
        """The real value if there is one, for display only: it leaves no guard."""
        return None


def is_tracing() -> bool:
    return bool(active.levels)


def concrete(value: Value, use: str) -> np.ndarray:
    """The real value, for Python to act on. A tape guards it, and a level that has none or would
    lose a derivative raises. `use` names the operation in errors."""
    if not isinstance(value, Tracer):
        return np.asarray(value)
    if value.level.finished:
        raise escaped_error(use)
    return value.concrete(use)


def peek(value: Value) -> np.ndarray | None:
    """The real value if there is one, for display only."""
    return value.peek() if isinstance(value, Tracer) else np.asarray(value)


def escaped_error(use: str) -> TraceError:
    return TraceError(
        f"{use}: got a traced value whose transformation has finished. It escaped through a "
        "global, an attribute or an outer array. Return it from the function instead "
        "(has_aux=True for lg.grad, stats for an objective)."
    )
