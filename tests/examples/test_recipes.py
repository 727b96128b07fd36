"""The peers in `benchmarks.recipes` follow the examples' recipes."""

import importlib

import jax
import numpy as np
import optax

import lumigrad as lg
from tests.examples.helpers import run_python


def test_jax_takes_the_same_steps_on_burgers():
    recipe = importlib.import_module("benchmarks.recipes_burgers")
    # With one batch an epoch, the order of the points does not matter.
    rng = np.random.default_rng(0)
    points = recipe.sample_points(rng, recipe.burgers.BATCH_SIZE).astype(np.float32)
    start, _ = lg.setup(recipe.burgers.NETWORK, rng=0)
    ours, _ = recipe.train_in_lumigrad(start, points, 5, 2, 0)
    theirs, _ = recipe.train_in_jax(jax, optax, start, points, 5, 2, 0)
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(ours - start)


def test_both_libraries_learn_and_are_tabulated(idx_folder):
    result = run_python("-m", "benchmarks.recipes", "fashion", "--cores=1", "--data", idx_folder)
    assert result.returncode == 0, result.stderr
    rows = [line.split("|") for line in result.stdout.splitlines() if "Fashion" in line]
    assert [row[2].strip() for row in rows] == ["Lumigrad", "PyTorch"] * 2
    assert all(float(row[5]) > 0.95 for row in rows)
