"""The optimiser's half of an eager step on a large model, as native code.

NumPy passes over the parameters some twenty times for one Adam update, which takes as long as the
gradient. Only our own rules come here, so no code of the user's is ever skipped.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import _executors  # noqa: F401  (registers them)
from .._autodiff.boundary import Layout
from .._core import Executable, Value, compile_graph, is_tracing, trace
from .._core.errors import TraceError
from .optimizers import is_self_contained
from .packing import Packed, same_layout

if TYPE_CHECKING:
    from .step import Method, Variables

# Parameters. For fewer, compiling would take longer than a thousand steps gain.
FEWEST = 1 << 15

Update = Callable[["Variables", list[Value]], "Variables"]
_READ = ("params", "opt_state", "counts", "hyperparameters")
_WRITTEN = _READ[:-1]


class _Compiled(NamedTuple):
    read: list[Layout]
    written: list[Layout]
    executable: Executable | None  # None if the rule has to stay in NumPy


_compiled: weakref.WeakKeyDictionary[Method, _Compiled] = weakref.WeakKeyDictionary()


def natively(
    method: Method, update: Update, now: Variables, gradient: list[Value]
) -> Variables | None:
    """`update(now, gradient)`, or None if that should be called as it is."""
    if is_tracing() or not all(isinstance(part, np.ndarray | np.generic) for part in gradient):
        return None
    if sum([part.size for part in gradient]) < FEWEST:
        return None
    parts = [getattr(now, name) for name in _READ]
    layouts = [part.layout for part in parts]
    compiled = _compiled.get(method)
    if compiled is None or not all(map(same_layout, compiled.read, layouts)):
        compiled = _compiled[method] = _compile(method, update, now, layouts)
    if compiled.executable is None:
        return None
    values = [np.asarray(value) for part in parts for value in part.values]
    outputs = compiled.executable([*values, *map(np.asarray, gradient)])
    return _with_parts(now, _WRITTEN, compiled.written, outputs)


def _with_parts(
    now: Variables, names: tuple[str, ...], layouts: list[Layout], values: list[Value]
) -> Variables:
    rest = iter(values)
    parts = [Packed([next(rest) for _ in layout.types], layout) for layout in layouts]
    return now._replace(**dict(zip(names, parts, strict=True)))


def _compile(method: Method, update: Update, now: Variables, read: list[Layout]) -> _Compiled:
    written: list[Layout] = []
    types = [like for layout in read for like in layout.types]

    def function(*values: Value) -> list[Value]:
        then = update(_with_parts(now, _READ, read, list(values)), list(values[len(types) :]))
        parts = [getattr(then, name) for name in _WRITTEN]
        written.extend(part.layout for part in parts)
        return [value for part in parts for value in part.values]

    if is_self_contained(method.optimizer):
        try:
            graph, _ = trace(function, [*types, *now.params.layout.types])
        except TraceError:  # the rule branches on a value
            pass
        else:
            return _Compiled(read, written, compile_graph(graph))
    return _Compiled(read, written, None)
