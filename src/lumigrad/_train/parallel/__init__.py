"""Data parallelism over MPI. A TrainState with no communicator gets the plain engine and fit."""

from ..engine import Engine, OneProcess
from ..fitting import Fit
from ..objectives import Objective
from ..step import Stepper
from ..variables import Variables
from .engine import ParallelEngine
from .fitting import ParallelFit
from .ranks import Ranks, join

__all__ = ["join", "new_engine", "new_fit"]


def new_engine(stepper: Stepper, variables: Variables, compiled: bool, ranks: OneProcess) -> Engine:
    if isinstance(ranks, Ranks):
        return ParallelEngine(stepper, variables, compiled, ranks)
    return Engine(stepper, variables, compiled)


def new_fit(
    engine: Engine, what: str, objective: Objective, args: object, batch_size: int | None
) -> Fit:
    kind = ParallelFit if isinstance(engine, ParallelEngine) else Fit
    return kind(engine, what, objective, args, batch_size)
