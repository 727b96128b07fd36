"""A training step of a Fourier operator, in Lumigrad, JAX and PyTorch.

The peers compute the layer as it is usually written, with their own FFTs. All start from the same
weights, must give the same losses, and take turns in one process.
"""

import argparse
import operator
import statistics
import time
from typing import NamedTuple

import numpy as np

import lumigrad as lg
from lumigrad import losses, nn, ops, optim

from .harness import check_agreement
from .workloads import LEARNING_RATE

DEPTH = 4


class Size(NamedTuple):
    batch: int
    width: int
    grid: tuple[int, ...]
    modes: tuple[int, ...]


SIZES = [
    Size(20, 32, (128,), (16,)),
    Size(13, 24, (250,), (12,)),
    Size(8, 20, (32, 32), (8, 8)),
    Size(6, 16, (45, 60), (6, 10)),
]


def make_model(size: Size):
    point, width = (1,) * len(size.grid), size.width
    block = nn.Parallel(
        operator.add, nn.SpectralConv(width, width, size.modes), nn.Conv(width, width, point)
    )
    return nn.Chain(nn.Conv(1, width, point), *[block, ops.gelu] * DEPTH, nn.Conv(width, 1, point))


def peer_loss(xp, gelu, size: Size, weights, x, y):
    """`xp` is jax.numpy or torch, and `weights` are the model's arrays in their order."""
    rest, axes = iter(weights), tuple(range(2, x.ndim))

    def pointwise(x):
        weight, bias = next(rest), next(rest)
        product = weight.reshape(weight.shape[:2]) @ x.reshape(*x.shape[:2], -1) + bias[:, None]
        return product.reshape(len(x), -1, *size.grid)

    def spectral(x):
        weight, spectrum = next(rest) + 1j * next(rest), xp.fft.rfftn(x, size.grid, axes)
        kept, count = spectrum[..., : size.modes[-1]], size.modes[0]
        if len(axes) == 2:
            kept = xp.concatenate([kept[:, :, :count], kept[:, :, -count:]], 2)
        mixed = xp.einsum("ni...,oi...->no...", kept, weight)
        if len(axes) == 2:
            gap = xp.zeros_like(spectrum[:, :, count:-count, : size.modes[-1]])
            mixed = xp.concatenate([mixed[:, :, :count], gap, mixed[:, :, count:]], 2)
        return xp.fft.irfftn(mixed, size.grid, axes)

    x = pointwise(x)
    for _ in range(DEPTH):
        x = gelu(spectral(x) + pointwise(x))
    return xp.mean((pointwise(x) - y) ** 2)


def in_lumigrad(size: Size, weights, batch):
    model, objective = make_model(size), lg.supervised(losses.mse)
    trainer = lg.TrainState(model, *lg.setup(model), optim.Adam(LEARNING_RATE))
    return lambda: float(trainer.train_step(objective, batch)[0])


def in_jax(size: Size, weights, batch):
    import jax
    import optax

    adam, batch = optax.adam(LEARNING_RATE), jax.device_put(batch)

    def loss(weights, x, y):
        return peer_loss(jax.numpy, lambda x: jax.nn.gelu(x, False), size, weights, x, y)

    @jax.jit(donate_argnums=(0, 1))
    def update(weights, moments, batch):
        value, gradients = jax.value_and_grad(loss)(weights, *batch)
        updates, moments = adam.update(gradients, moments)
        return value, optax.apply_updates(weights, updates), moments

    held = [list(map(jax.numpy.array, weights)), adam.init(weights)]

    def step():
        value, *held[:] = update(*held, batch)
        return float(value)

    return step


def in_torch(size: Size, weights, batch):
    import torch

    weights = [torch.tensor(weight, requires_grad=True) for weight in weights]
    adam, batch = torch.optim.Adam(weights, LEARNING_RATE, fused=True), map(torch.tensor, batch)
    x, y = batch

    def step():
        adam.zero_grad()
        value = peer_loss(torch, torch.nn.functional.gelu, size, weights, x, y)
        value.backward()
        adam.step()
        return value.item()

    return step


LIBRARIES = {"Lumigrad": in_lumigrad, "JAX": in_jax, "PyTorch": in_torch}


def measure(size: Size, rounds: int, clock=time.perf_counter) -> dict[str, float]:
    """The median seconds of a step in each library."""
    params = lg.setup(make_model(size))[0]
    weights = [params[path] for path, _ in params.axes.spans()]
    batch = tuple(np.random.default_rng(0).standard_normal((2, size.batch, 1, *size.grid), "f"))
    steps = {name: build(size, weights, batch) for name, build in LIBRARIES.items()}
    check_agreement({name: [step() for _ in range(3)] for name, step in steps.items()})
    times = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            time.sleep(0.04)  # for the last library's idle threads to stop spinning
            began = clock()
            for _ in range(10):
                step()
            times[name].append((clock() - began) / 10)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    rounds = parser.parse_args().rounds
    print(f"| Batch, width, grid, modes | {' | '.join(LIBRARIES)} | Faster peer's time / ours |")
    print("|---|---:|---:|---:|---:|")
    for size in SIZES:
        ours, *peers = measure(size, rounds).values()
        cells = [f"{1000 * seconds:.2f} ms" for seconds in (ours, *peers)]
        print(f"| {', '.join(map(str, size))} | {' | '.join(cells)} | {min(peers) / ours:.1f}× |")


if __name__ == "__main__":
    main()
