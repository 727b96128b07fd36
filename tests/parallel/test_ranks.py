import pytest

import lumigrad as lg
from benchmarks.launcher import find_mpiexec, run_ranks
from tests.parallel.scenarios import SCENARIOS
from tests.train.helpers import scalar

pytestmark = pytest.mark.skipif(not find_mpiexec(), reason="the mpich wheel is not installed")

# A third rank tests the exchange, which is the same for every backend and device.
_ALIKE = ("compiled", "inplace", "device")
RUNS = {2: list(SCENARIOS), 3: [name for name in SCENARIOS if not name.endswith(_ALIKE)]}


@pytest.mark.parametrize("size", RUNS)
def test_scenarios(size, tmp_path, monkeypatch):
    for name in ("OMP_NUM_THREADS", "LUMIGRAD_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    arguments = ("-m", "tests.parallel.scenarios", str(tmp_path), *RUNS[size])
    result = run_ranks(size, *arguments, seconds=180, environment={"OPENBLAS_NUM_THREADS": "1"})
    outcomes = {file.stem: file.read_text() for file in sorted(tmp_path.glob("*.outcome"))}
    failures = [f"{name}:\n{text}" for name, text in outcomes.items() if text]
    assert not failures, "\n".join(failures)
    unfinished = [f"{n}.{r}" for n in RUNS[size] for r in range(size) if f"{n}.{r}" not in outcomes]
    assert (unfinished[:size], result.returncode, result.stdout) == ([], 0, "")


LEAVING = """
import numpy as np, lumigrad as lg
from mpi4py import MPI

ts = lg.TrainState(None, np.ones(2), {}, lg.optim.SGD(0.1), backend="eager", comm=MPI.COMM_WORLD)
for step in range(3):
    if MPI.COMM_WORLD.rank == 1 and step == 1:
        raise RuntimeError("outside a step")
    try:
        ts.train_step(lambda model, params, state, batch: (params.sum(), state, {}))
    except lg.LumigradError as error:
        print(error, flush=True)
"""


def test_a_rank_that_exits_leaves_none_waiting():
    result = run_ranks(2, "-c", LEAVING, seconds=60)
    assert result.stdout.count("train_step: rank 1 has exited") == 2
    assert "outside a step" in result.stdout
    assert "hung" not in result.stdout
    assert result.returncode != 0


def test_comm_must_be_a_communicator():
    with pytest.raises(lg.LumigradError, match=r"MPI.COMM_WORLD.*pip install mpi4py"):
        scalar(comm="world")
