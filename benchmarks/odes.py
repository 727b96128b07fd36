"""The value and gradient of a loss through an ODE solve, beside diffrax at equal accuracy.

Each library gets the loosest tolerance at which both are within `ACCURACY` of a tight solve.
"""

import time
from typing import NamedTuple

import numpy as np

import lumigrad as lg

ACCURACY = 1e-5
TOLERANCES = 10.0 ** -np.arange(2, 9.1, 0.5)


def learned_kinetics(xp, weights, y):
    """Robertson's reactions, with a network's factor on the first rate."""
    first, second = weights
    a = 0.04 * y[0] * xp.exp(xp.tanh(y @ first) @ second)
    b, c = 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
    return xp.stack([c - a, a - b - c, b])


def neural_field(xp, weights, y):
    first, second = weights
    return xp.tanh(y @ first) @ second


class Problem(NamedTuple):
    field: object
    weights: list
    y0: np.ndarray
    ts: np.ndarray
    is_stiff: bool


def problems():
    normal = np.random.default_rng(0).normal
    return {
        "stiff, with a learned rate": Problem(
            learned_kinetics,
            [normal(size=(3, 16)), normal(size=16) / 8],
            np.array([1.0, 0, 0]),
            np.append(0, np.logspace(-1, 4, 6)),
            True,
        ),
        "neural ODE": Problem(
            neural_field,
            [normal(size=(2, 32)), normal(size=(32, 2)) / 4],
            normal(size=(16, 2)),
            np.linspace(0, 3, 6),
            False,
        ),
    }


def with_lumigrad(problem):
    def loss(weights, rtol):
        ys = lg.odeint(
            lambda t, y: problem.field(np, weights, y),
            problem.y0,
            problem.ts,
            method="stiff" if problem.is_stiff else "tsit5",
            rtol=rtol,
            atol=rtol / 100,
        )
        return np.mean(ys**2)

    compiled = lg.jit(lg.value_and_grad(loss), strict=True)
    return lambda rtol: compiled(problem.weights, rtol)


def with_diffrax(problem):
    import jax

    jax.config.update("jax_enable_x64", True)
    import diffrax

    def loss(weights, rtol):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, weights: problem.field(jax.numpy, weights, y)),
            diffrax.Kvaerno5() if problem.is_stiff else diffrax.Tsit5(),
            problem.ts[0],
            problem.ts[-1],
            None,
            problem.y0,
            weights,
            saveat=diffrax.SaveAt(ts=problem.ts),
            stepsize_controller=diffrax.PIDController(rtol, rtol / 100),
            throw=False,
        )
        return jax.numpy.mean(solution.ys**2)

    compiled, weights = jax.jit(jax.value_and_grad(loss)), jax.device_put(problem.weights)
    return lambda rtol: jax.block_until_ready(compiled(weights, rtol))


def error(result, reference):
    (value, gradient), (true_value, true_gradient) = (
        (float(value), np.concatenate([np.ravel(part) for part in gradient]))
        for value, gradient in (result, reference)
    )
    of_gradient = np.linalg.norm(gradient - true_gradient) / np.linalg.norm(true_gradient)
    return np.max([abs(value / true_value - 1), of_gradient])


def measure(name: str, library: str, clock=time.perf_counter) -> dict:
    """The loosest tolerance that is accurate enough, and the least time there."""
    problem = problems()[name]
    ours = with_lumigrad(problem)
    reference = ours(np.float64(1e-9))
    run = with_diffrax(problem) if library == "diffrax" else ours
    rtol = next(rtol for rtol in TOLERANCES if error(run(rtol), reference) <= ACCURACY)
    times = []
    for _ in range(200):
        start = clock()
        run(rtol)
        times.append(clock() - start)
    return {"rtol": float(rtol), "seconds": min(times)}
