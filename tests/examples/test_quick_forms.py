"""Each example's quick form runs as a script, saves its plot and reaches a result."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from scipy.integrate import solve_ivp

from tests.examples.helpers import run_quick


def test_the_exact_solution_of_burgers_matches_finite_differences():
    problem = importlib.import_module("burgers_problem")
    x, spacing = np.linspace(-1, 1, 4001, retstep=True)

    def rate(t, u):
        left, middle, right = u[:-2], u[1:-1], u[2:]
        transport = (right**2 - left**2) / (4 * spacing)
        return np.pad(0.01 / np.pi * (left - 2 * middle + right) / spacing**2 - transport, 1)

    times = [0.0, 0.3, 0.6]
    settings = {"method": "LSODA", "lband": 1, "uband": 1, "rtol": 1e-7, "atol": 1e-9}
    solved = solve_ivp(rate, (0, 0.6), -np.sin(np.pi * x), t_eval=times, **settings).y.T
    for time, expected in zip(times, solved, strict=True):
        found = problem.exact_solution(np.column_stack([np.full_like(x, time), x]))[:, 0]
        assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


def test_burgers(tmp_path):
    # The initial condition, held still, has an error of about 0.6.
    assert run_quick("burgers", tmp_path)["Relative L2 error"] < 0.1


def test_burgers_inverse(tmp_path):
    found = run_quick("burgers_inverse", tmp_path)["Viscosity"]
    assert found == pytest.approx(0.01 / np.pi, rel=0.1)


def test_lotka_volterra(tmp_path):
    results = run_quick("lotka_volterra", tmp_path)
    assert results["Relative L2 error of the held-out trajectory"] < 0.1


def test_kinetics(tmp_path):
    assert run_quick("kinetics", tmp_path)["Rate"] == pytest.approx(1e4, rel=0.05)


def test_fashion_mnist(tmp_path, idx_folder):
    results = run_quick("fashion_mnist", tmp_path, "--data", idx_folder)
    assert results["Test accuracy of the mlp"] > 0.95
    assert results["Test accuracy of the convnet"] > 0.95


def test_tabular(tmp_path):
    results = run_quick("tabular", tmp_path)
    network, linear = (
        results[f"Held-out RMS error of the {n}"] for n in ("network", "linear model")
    )
    assert 0.9 < network < 0.6 * linear  # the noise alone gives 1
    assert "target" not in pd.read_csv(tmp_path / "tabular.csv")


def test_forecast(tmp_path):
    errors = run_quick("forecast", tmp_path)
    lstm = errors.pop("Held-out RMS error of the LSTM")
    assert len(errors) == 2 and lstm < min(errors.values()) / 3


def test_sequences(tmp_path):
    results = run_quick("sequences", tmp_path)
    best = results["Held-out accuracy of the true chains"]
    assert results["Held-out accuracy of the network"] > best - 0.05 > 0.75


def test_graph(tmp_path):
    results = run_quick("graph", tmp_path)
    assert results["Accuracy on unlabelled nodes with edges"] > 0.8
    assert results["Accuracy on unlabelled nodes without edges"] < 0.6


def test_vae(tmp_path):
    results = run_quick("vae", tmp_path)
    baseline = results["Held-out nats an image, independent pixels"]
    assert results["Held-out nats an image, VAE (upper bound)"] < baseline - 3


def test_viscosity(tmp_path):
    results = run_quick("viscosity", tmp_path)
    found = [results[name] for name in ("Viscosity", "Drag", "Amplitude")]
    assert found == pytest.approx([0.02, 0.1, 1.0], rel=0.15)  # the first guesses are 5 times off
    assert "lumigrad" not in Path(importlib.import_module("vortices").__file__).read_text()


def test_heat(tmp_path):
    assert run_quick("heat", tmp_path)["Relative L2 error of the conductivity"] < 0.02


def test_fourier_operator(tmp_path):
    results = run_quick("fourier_operator", tmp_path)
    assert results["Relative L2 error on the training grid"] < 0.06
    assert results["Relative L2 error on a finer grid"] < 0.06


def test_the_operators_data_solves_burgers_equation():
    example = importlib.import_module("fourier_operator")
    start = example.random_fields(np.random.default_rng(0), 1)[0, 0]

    def rate(t, u):
        left, right = np.roll(u, 1), np.roll(u, -1)
        diffusion = example.VISCOSITY * (left - 2 * u + right) * len(u) ** 2
        return diffusion - (right**2 - left**2) * len(u) / 4

    expected = solve_ivp(rate, (0, example.END_TIME), start, rtol=1e-7, atol=1e-9).y[:, -1]
    assert example.relative_error(example.solve(start), expected) < 2e-3


def test_resnet(tmp_path, idx_folder):
    torch.manual_seed(0)
    network = importlib.import_module("resnet_torch").resnet18()
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                # The defaults would hide a mix-up of these four.
                layer.weight.uniform_(0.5, 1.5)
                layer.bias.normal_(0, 0.2)
                layer.momentum = 1
        # Statistics of images like the test's keep the logits near 1, as a trained network's are.
        split = importlib.import_module("idx").read_split(idx_folder, "train")
        network(torch.from_numpy(importlib.import_module("resnet").prepare(split, 32, zoom=2)[0]))
    weights = tmp_path / "model.safetensors"
    save_file(network.state_dict(), weights)
    results = run_quick("resnet", tmp_path, "--data", idx_folder, "--weights", weights)
    assert results["Largest difference from PyTorch's logits"] < 1e-4
    assert results["Frozen parameters that changed"] == 0
    assert results["Test accuracy of the new head"] > 0.6
