"""Times `fit` on the ranks that `mpiexec` starts. A lone rank trains with no communicator."""

import json
import math
import sys
import time

from mpi4py import MPI

import lumigrad as lg
from lumigrad import optim

from .with_lumigrad import build
from .worker import COMPARED_STEPS
from .workloads import LEARNING_RATE, WORKLOADS


def main(name: str, rounds: str, seconds: str) -> None:
    world = MPI.COMM_WORLD
    # Ranks draw other masks than one process, and the losses have to be comparable.
    *model, objective, batch = build(WORKLOADS[name]._replace(dropout=0.0))
    comm = world if world.size > 1 else None
    trainer = lg.TrainState(*model, optim.Adam(LEARNING_RATE), comm=comm)

    def step_time(count: int) -> float:
        start = time.perf_counter()
        trainer.fit(objective, batch, epochs=count, progress=False)
        return world.allreduce(time.perf_counter() - start, MPI.MAX) / count

    losses = trainer.fit(objective, batch, epochs=COMPARED_STEPS, progress=False).loss
    count = math.ceil(float(seconds) / step_time(10))
    times = [step_time(count) for _ in range(int(rounds))]
    if world.rank == 0:
        print(json.dumps({"losses": losses, "rounds": times}))


if __name__ == "__main__":
    main(*sys.argv[1:])
