"""Executors other than NumPy. Each is imported when it first compiles a graph."""

from collections.abc import Mapping

from .._core import Executable, Graph, register_executor


def _native(graph: Graph, updates: Mapping[int, int]) -> Executable:
    from .native.executable import NativeExecutable

    return NativeExecutable(graph, updates)


register_executor("native", _native)
