"""Recording and replay: the one compiled call under `jit`, training and the solvers."""

from .buffers import Buffers
from .compiled import Compiled, jit
from .contents import Keyed
from .graphs import graph_key
from .tape import MISS, Tape

__all__ = ["MISS", "Buffers", "Compiled", "Keyed", "Tape", "graph_key", "jit"]
