"""Recording and replay: the one compiled call under `jit`, training and the solvers.

A *recording* is the graph of one path through a function, with its native code. A *guard* is a
check in that graph, for a value that Python branched on. A *watch* notices when anything that the
function captures has changed. Start reading at `tape.py`.
"""

from .buffers import Buffers
from .compiled import Compiled, jit
from .contents import Keyed
from .graphs import graph_key
from .tape import MISS, Tape

__all__ = ["MISS", "Buffers", "Compiled", "Keyed", "Tape", "graph_key", "jit"]
