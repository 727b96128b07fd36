"""Executors other than NumPy.

Importing this package registers the "native" executor, whose own modules and LLVM are imported when
it first compiles a graph. The PyTorch and XLA executors are not registered by name: a device builds
its own programs.
"""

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
    """A native executable, or a NumPy one with a warning if this process cannot run generated
    code."""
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
