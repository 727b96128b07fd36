"""Worker processes, and the comparison of libraries in interleaved rounds."""

import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import devices
from .workloads import Workload

_THREAD_VARIABLES = ("LUMIGRAD", "OMP", "OPENBLAS", "MKL")
_SETTLE_SECONDS = 0.04  # for the last worker's idle threads to stop spinning


class Failure(Exception):
    """A worker could not do what was asked, or the libraries disagree."""


@dataclass
class Settings:
    workloads: Sequence[str] | None  # None leaves the choice to each suite
    libraries: Sequence[str]
    cores: Sequence[int]
    rounds: int
    seconds: float
    torch_compile: bool


class Worker:
    """A process with an empty code cache of its own, unless `environment` names another.

    It may run on so many cores. A peer is told to use them all, and Lumigrad is told nothing.
    """

    def __init__(self, library: str, cores: int, environment: Mapping[str, str] | None = None):
        self.library, self.cores = library, cores
        self._cache = tempfile.TemporaryDirectory()
        threads = {f"{prefix}_NUM_THREADS": str(cores) for prefix in _THREAD_VARIABLES}
        variables = {
            **{name: value for name, value in os.environ.items() if name not in threads},
            **({} if library == "lumigrad" else threads),
            **devices.environment(),
            "LUMIGRAD_CACHE_DIR": self._cache.name,
            **(environment or {}),
        }
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", library, str(cores)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[1],
            env=variables,
            text=True,
        )

    def ask(self, *request):
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        reply = json.loads(line) if line else {"error": "the process ended"}
        if "error" in reply:
            raise Failure(f"{self.library}, {request[:2]}: {reply['error']}")
        return reply["value"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        with contextlib.suppress(BrokenPipeError):
            self._process.communicate()
        self._cache.cleanup()


@contextlib.contextmanager
def start_workers(settings: Settings, environment=None) -> Iterator[list[Worker]]:
    """One for each peer and number of cores, and one for Lumigrad with the most cores."""
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(Worker(library, cores, environment))
            for library in settings.libraries
            for cores in ([max(settings.cores)] if library == "lumigrad" else settings.cores)
        ]


def _prepare(workers: list[Worker], forms: Mapping, workload: Workload) -> dict:
    """The first losses of each (worker, form). Nothing is timed, so the workers run together."""

    def prepare(worker: Worker) -> dict:
        losses = {}
        for form in forms.get(worker.library, ()):
            try:
                losses[worker, form] = worker.ask("prepare", form, workload)["losses"]
            except Failure as failure:
                if form != "compile":
                    raise
                # It needs a C++ compiler, and cannot differentiate twice.
                print(f"torch.compile is left out: {failure}", file=sys.stderr)
        return losses

    with ThreadPoolExecutor(len(workers)) as pool:
        return {key: value for part in pool.map(prepare, workers) for key, value in part.items()}


def check_agreement(losses: dict) -> None:
    """The first loss checks the model. The next check the gradient and the update, more loosely,
    since Adam's first steps magnify the rounding of gradients near zero."""
    expected = next(iter(losses.values()))
    for found in losses.values():
        for step, pair in enumerate(zip(found, expected, strict=True)):
            if not math.isclose(*pair, rel_tol=5e-3 if step else 1e-4, abs_tol=1e-5):
                raise Failure(f"the losses differ from the same weights: {losses}")


def compare(workers: list[Worker], forms: Mapping, workload: Workload, settings: Settings) -> dict:
    """Time each form of each library. Gives {"library form": its figures}, where "seconds" is the
    median over the rounds, on whichever number of cores did better."""
    entrants = _prepare(workers, forms, workload._replace(dropout=0.0))
    check_agreement(
        {f"{w.library} {form} on {w.cores}": row for (w, form), row in entrants.items()}
    )
    if workload.dropout:
        entrants = _prepare(workers, forms, workload)
    rounds = {entrant: [] for entrant in entrants}
    for _ in range(settings.rounds):
        for (worker, form), times in rounds.items():
            time.sleep(_SETTLE_SECONDS)
            times.append(worker.ask("round", form, settings.seconds))
    results = {}
    for (worker, form), times in rounds.items():
        figures = results.setdefault(
            f"{worker.library} {form}", {"seconds": math.inf, "rounds": {}}
        )
        figures["rounds"][worker.cores] = times
        if statistics.median(times) < figures["seconds"]:
            figures.update(seconds=statistics.median(times), cores=worker.cores)
    return results
