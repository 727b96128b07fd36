"""Data parallelism over MPI. A TrainState with no communicator runs none of this."""

from .engine import ParallelEngine
from .fitting import ParallelFit
from .ranks import join, together
from .sharing import from_first_rank

__all__ = ["ParallelEngine", "ParallelFit", "from_first_rank", "join", "together"]
