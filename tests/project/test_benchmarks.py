"""The benchmarks compare like with like. Nothing here judges a time."""

import json

import numpy as np
import pytest

from benchmarks import harness, report, with_lumigrad, with_torch
from benchmarks.__main__ import main
from benchmarks.workloads import WORKLOADS, operations

# The first size of each kind stands for the others.
_FIRST = {name.partition("-")[0]: name for name in reversed(WORKLOADS)}


@pytest.mark.parametrize("name", [*_FIRST.values(), "fourier-32x32"])
def test_workloads_train_as_in_pytorch(name):
    workload = WORKLOADS[name]
    workload = workload._replace(batch=min(workload.batch, 50), dropout=0.0)
    ours = with_lumigrad.FORMS["fit"](workload, with_lumigrad.build(workload))
    theirs = with_torch.FORMS["eager"](workload, with_torch.build(workload))
    np.testing.assert_allclose(ours.run(1), theirs.run(1), rtol=1e-5)
    np.testing.assert_allclose(ours.run(2), theirs.run(2), rtol=5e-3)


def test_operations_are_counted():
    forward = 2 * 128 * (784 * 128 + 128 * 10)
    assert operations(WORKLOADS["mlp"]) == 2 * forward + 2 * 128 * 128 * 10


def test_the_table_ends_with_the_mean_the_best_and_the_worst():
    def row(torch, jax):
        seconds = {"lumigrad fit": 1, "torch eager": torch, "jax jit": jax}
        return {label: {"seconds": value} for label, value in seconds.items()}

    steps = {"rows": {"a": row(8, 9), "b": row(3, 0.5)}, "failed": {}}
    summary = "mean of 2 is 2.00×, the best 8.00× (`a`), and the worst 0.50× (`b`)."
    assert summary in report.table({"steps": steps}, "steps")


def test_differing_losses_stop_a_comparison():
    with pytest.raises(harness.Failure, match="losses differ"):
        harness.check_agreement({"a": [1.0, 0.9], "b": [1.0, 1.0]})


def test_from_the_command_line_to_a_table_and_a_chart(tmp_path, capsys):
    results, chart = tmp_path / "results.json", tmp_path / "chart.png"
    options = "steps report --workloads tiny --libraries lumigrad jax --cores 1 --rounds 2"
    assert (
        main([*options.split(), "--seconds=0.01", f"--results={results}", f"--chart={chart}"]) == 0
    )
    row = json.loads(results.read_text())["steps"]["rows"]["tiny"]
    assert list(row) == ["lumigrad fit", "jax jit", "jax scan"]
    assert "| tiny |" in capsys.readouterr().out
    assert chart.read_bytes().startswith(b"\x89PNG")
