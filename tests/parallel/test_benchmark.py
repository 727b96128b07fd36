import json

import pytest

from benchmarks.__main__ import main
from benchmarks.launcher import find_mpiexec


@pytest.mark.skipif(not find_mpiexec(), reason="the mpich wheel is not installed")
def test_the_benchmark_reports_both_workloads(tmp_path, capsys):
    results = tmp_path / "results.json"
    assert main(["ranks", "--rounds", "1", "--seconds", "0.01", "--results", str(results)]) == 0
    assert list(json.loads(results.read_text())["ranks"]["rows"]) == ["fullbatch", "lenet"]
    assert "Two ranks" in capsys.readouterr().out
