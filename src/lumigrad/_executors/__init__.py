"""Executors other than NumPy. Each is imported when it first compiles a graph."""

import gc
from collections.abc import Mapping

from .._core import Executable, Graph, register_executor


def _native(graph: Graph, updates: Mapping[int, int]) -> Executable:
    # Nearly all that a compilation allocates lives to its end, so collecting would only cost time.
    was_collecting = gc.isenabled()
    try:
        gc.disable()
        from .native.executable import NativeExecutable

        return NativeExecutable(graph, updates)
    finally:
        if was_collecting:
            gc.enable()


register_executor("native", _native)
