"""What long loops and many seeds cost. Each case gives a figure and its baseline."""

import tracemalloc
from functools import partial

import numpy as np

import lumigrad as lg

from .worker import _clock


def _peak_megabytes(function, *args) -> float:
    """It counts NumPy's arrays, and so the arena of compiled code."""
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _stencil(steps):
    def loss(source):
        p = np.zeros_like(source)
        for _ in range(steps):
            around = p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1]
            p[1:-1, 1:-1] = 0.25 * around - source[1:-1, 1:-1]
            p[0], p[:, -1] = p[1], p[:, -2]
        return np.sum(p**2)

    return loss, np.full((41, 41), 0.01)


def _runge_kutta(steps):
    def loss(matrix):
        def slope(t, y):
            return np.tanh(matrix @ y) + np.sin(t)

        y, dt, path = np.ones(4), 0.01, []
        for i in range(steps):
            k1 = slope(i * dt, y)
            k2 = slope((i + 0.5) * dt, y + dt / 2 * k1)
            k3 = slope((i + 0.5) * dt, y + dt / 2 * k2)
            k4 = slope((i + 1) * dt, y + dt * k3)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            path.append(y)
        return np.mean(np.stack(path) ** 2)

    return loss, -np.eye(4)


def _scalar_recurrence(steps):
    data = np.random.default_rng(0).normal(size=steps)

    def loss(p):
        variance, total = 1.0, 0.0
        for x in data:
            total = total + np.log(variance) + x**2 / variance
            variance = p[0] + p[1] * x**2 + p[2] * variance
        return total

    return loss, np.array([0.1, 0.1, 0.8])


def _first_call(stepper, steps):
    lg.jit(lg.grad(np.sum))(np.ones(2))  # starts the compiler
    loss, x = stepper(steps)
    eager = _clock(lg.grad(loss), x)
    return _clock(lg.jit(lg.grad(loss), strict=True), x), eager


def _indexed_scan():
    def loss(x):
        return lg.scan(lambda y, i: (0.9 * y + np.sin(x[i]), None), 0.0, np.arange(len(x)))[0]

    gradient = lg.jit(lg.grad(loss), strict=True)
    inputs = np.ones(200_000), np.ones(20_000)
    return [1e3 * min(_clock(gradient, x) for _ in range(5)) for x in inputs]


def _hessian():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(2000, 2)), 0.3 * rng.normal(size=481)

    def loss(p):
        hidden = np.tanh(points @ p[:40].reshape(2, 20) + p[40:60])
        hidden = np.tanh(hidden @ p[60:460].reshape(20, 20))
        return np.mean((hidden @ p[460:480] + p[480] - points[:, 0]) ** 2)

    lg.jit(lg.grad(np.sum))(np.ones(2))
    hessian = lg.hessian(loss)
    return [_peak_megabytes(f, weights) for f in (lg.jit(hessian, strict=True), hessian)]


def _checkpoint(side, compiled):
    def step(u):
        return u + 0.1 * np.sin(np.roll(u, 1) - u)

    def repeated(function):
        def loop(u):
            if compiled:
                return lg.scan(lambda v, _: (function(v), None), u, length=side)[0]
            for _ in range(side):
                u = function(u)
            return u

        return loop

    def peak(keep):
        gradient = lg.grad(lambda u: np.sum(repeated(keep(repeated(step)))(u) ** 2))
        function = lg.jit(gradient, strict=True) if compiled else gradient
        return _peak_megabytes(function, np.linspace(0, 1, 40_000))

    lg.jit(lg.grad(np.sum))(np.ones(2))
    return peak(lg.checkpoint), peak(lambda f: f)


CASES = {
    **{
        f"First `jit(grad)` of {name}, {steps:,} steps / an eager gradient, s": partial(
            _first_call, stepper, steps
        )
        for name, stepper in (
            ("a stencil", _stencil),
            ("RK4", _runge_kutta),
            ("a scalar recurrence", _scalar_recurrence),
        )
        for steps in (300, 2000)
    },
    "Gradient of a scan that reads `x[i]`, 200,000 / 20,000 steps, ms": _indexed_scan,
    "A Hessian's first compiled call / an eager one, peak MB": _hessian,
    **{
        f"Gradient of {side**2:,} steps, {how}, with / without `checkpoint`, peak MB": partial(
            _checkpoint, side, how == "compiled"
        )
        for how in ("eager", "compiled")
        for side in (10, 30)
    },
}
