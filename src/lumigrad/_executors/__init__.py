"""Executors other than NumPy. Each is imported when it first compiles a graph."""

import functools
import gc
from collections.abc import Mapping

from .._core import Executable, Graph, register_executor
from .._core.errors import FallbackWarning
from .._core.tracebacks import warn


@functools.cache
def _warn_once(obstacle: str) -> None:
    message = f"Lumigrad cannot compile here: {obstacle}. NumPy runs everything, more slowly."
    warn(message, FallbackWarning)


def _native(graph: Graph, updates: Mapping[int, int]) -> Executable:
    # Nearly all that a compilation allocates lives to its end, so collecting would only cost time.
    was_collecting = gc.isenabled()
    try:
        gc.disable()
        from .native.target import native_obstacle

        if obstacle := native_obstacle():
            _warn_once(obstacle)
            return Executable(graph, updates)
        from .native.executable import NativeExecutable

        return NativeExecutable(graph, updates)
    finally:
        if was_collecting:
            gc.enable()


register_executor("native", _native)
