"""What is measured, in terms that favour no library: sizes, weights and data as NumPy arrays."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .kinds import KINDS, Model
from .kinds.common import layer

LEARNING_RATE = 1e-3
VISCOSITY = 0.01 / math.pi
TIME_STEP = 0.02
IMAGE = (1, 28, 28)
CONVOLUTIONS = ((6, 1, 5, 5), (16, 6, 5, 5))


class Workload(NamedTuple):
    """One step is the loss, its gradient and an Adam update."""

    kind: str  # "dense", "tabular", "pinn", "node", "lstm", "lenet", or one of KINDS
    # Of the dense layers. For "lstm", its input, hidden and output sizes. For KINDS, the sizes
    # that follow the batch.
    widths: Sequence
    batch: int
    activation: str = "tanh"
    loss: str = "mse"  # or "cross_entropy", or "robust", which no library has built in
    dtype: str = "float32"
    length: int = 1  # of the sequence, or the number of Runge-Kutta steps
    dropout: float = 0.0


class Runner(NamedTuple):
    """A library's way to run a workload. `run(n)` takes n steps, rounded up to a multiple of
    `quantum`, waits for them, and gives the losses of its last call into the library."""

    run: Callable[[int], Sequence[float]]
    quantum: int = 1


WORKLOADS = {
    "tiny": Workload("dense", (4, 32, 16, 4), 32),
    "fullbatch": Workload("dense", (4, 32, 16, 4), 10_000),
    "tabular": Workload("tabular", (32, 64, 64, 1), 64, "relu", dropout=0.1),
    "pinn": Workload("pinn", (2, 20, 20, 20, 20, 1), 1000),
    "node": Workload("node", (2, 32, 2), 16, length=25),
    "lstm": Workload("lstm", (8, 32, 1), 32, length=32),
    "mlp": Workload("dense", (784, 128, 10), 128, "relu", "cross_entropy"),
    "lenet": Workload("lenet", (256, 120, 84, 10), 128, "relu", "cross_entropy"),
    "wide": Workload("dense", (1024, 1024, 1024, 10), 256, "relu", "cross_entropy"),
    "kalman-4": Workload("kalman", (4, 2), 200),
    "kalman-11": Workload("kalman", (11, 5), 75),
    "gaussian-45": Workload("gaussian", (2,), 45),
    "gaussian-390": Workload("gaussian", (3,), 390),
    "unet-4": Workload("unet", (36, 12), 4),
    "unet-20": Workload("unet", (28, 8), 20),
    "dilated-250": Workload("dilated", (250, 24, 5), 12),
    "dilated-1000": Workload("dilated", (1000, 17, 7), 3),
    "transformer-64": Workload("transformer", (64, 48, 4), 13),
    "transformer-512": Workload("transformer", (512, 40, 2), 3),
    "sorting-300": Workload("sorting", (30,), 300),
    "sorting-2500": Workload("sorting", (9,), 2500),
    "graph-300": Workload("graph", (1900, 32), 300),
    "graph-1100": Workload("graph", (9000, 21), 1100),
    "deeponet-50": Workload("deeponet", (100, 130, 40), 50),
    "deeponet-210": Workload("deeponet", (65, 500, 72), 210),
    "gru-50": Workload("gru", (50, 6, 48), 24),
    "gru-130": Workload("gru", (130, 11, 27), 7),
    "forces-37": Workload("forces", (20,), 37),
    "forces-150": Workload("forces", (6,), 150),
    "fourier-128": Workload("fourier", (32, (128,), (16,)), 20),
    "fourier-250": Workload("fourier", (24, (250,), (12,)), 13),
    "fourier-32x32": Workload("fourier", (20, (32, 32), (8, 8)), 8),
    "fourier-45x60": Workload("fourier", (16, (45, 60), (6, 10)), 6),
}


def make_model(workload: Workload) -> Model:
    """A workload of KINDS, with its floats in the workload's dtype."""
    model = KINDS[workload.kind](np.random.default_rng(0), workload.batch, *workload.widths)

    def cast(arrays):
        return [x.astype(workload.dtype) if x.dtype.kind == "f" else x for x in arrays]

    return model._replace(weights=cast(model.weights), data=tuple(cast(model.data)))


def make_weights(workload: Workload) -> list[np.ndarray]:
    """The initial parameters, with PyTorch's shapes and in its order."""
    rng, weights, widths = np.random.default_rng(0), [], workload.widths
    if workload.kind == "lenet":
        weights = [array for shape in CONVOLUTIONS for array in layer(rng, *shape)]
    elif workload.kind == "lstm":
        from_input, from_hidden = (layer(rng, 4 * widths[1], size) for size in widths[:2])
        weights = [from_input[0], from_hidden[0], from_input[1], from_hidden[1]]
        widths = widths[1:]
    for depth, (fan_in, fan_out) in enumerate(itertools.pairwise(widths), start=2):
        weights += layer(rng, fan_out, fan_in)
        if workload.kind == "tabular" and depth < len(widths):
            weights += [np.ones(fan_out), np.zeros(fan_out)]
    return [array.astype(workload.dtype) for array in weights]


def make_batch(workload: Workload) -> tuple[np.ndarray, np.ndarray]:
    rng, (inputs, *_, outputs) = np.random.default_rng(1), workload.widths
    row = {"lenet": IMAGE, "lstm": (workload.length, inputs)}.get(workload.kind, (inputs,))
    x = rng.standard_normal((workload.batch, *row), workload.dtype)
    if workload.loss == "cross_entropy":
        return x, rng.integers(outputs, size=workload.batch)
    return x, rng.standard_normal((workload.batch, outputs), workload.dtype)


def runge_kutta_step(field, y):
    """Works on any library's arrays."""
    first = field(y)
    second = field(y + TIME_STEP / 2 * first)
    third = field(y + TIME_STEP / 2 * second)
    fourth = field(y + TIME_STEP * third)
    return y + TIME_STEP / 6 * (first + 2 * second + 2 * third + fourth)


def robust_loss(library, prediction, target):
    """A loss as a user would write it. `library` is numpy, jax.numpy or torch."""
    error = prediction - target
    return library.mean(library.sqrt(1 + error**2) - 1) + 0.01 * library.mean(library.abs(error))


def operations(workload: Workload) -> int:
    """The floating-point operations in the matrix products of one step. Each forward product has
    two backward ones, except that nothing needs the gradient of the data."""
    products = [fan_in * fan_out for fan_in, fan_out in itertools.pairwise(workload.widths)]
    if workload.kind == "lenet":
        products = [
            math.prod(CONVOLUTIONS[0]) * 24**2,
            math.prod(CONVOLUTIONS[1]) * 8**2,
            *products,
        ]
    elif workload.kind == "lstm":
        inputs, hidden, outputs = workload.widths
        gates = 4 * hidden * workload.length
        products = [gates * inputs, gates * hidden, hidden * outputs]
    elif workload.kind == "node":
        products *= 4 * workload.length
    elif workload.kind == "pinn":
        products = products[:1] + 4 * products[1:]  # u, u_t, u_x and u_xx
    return 2 * workload.batch * (3 * sum(products) - products[0])
