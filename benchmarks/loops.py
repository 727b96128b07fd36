"""Programs whose cost must grow no faster than their length."""

import functools

import numpy as np

import lumigrad as lg


def _recurrence(x):
    y = np.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = 0.9 * y[i - 1] + np.sin(x[i]) * x[i - 1]
    return np.sum(y * y)


def _element_loop(size: int, compiled: bool):
    gradient = lg.grad(_recurrence)
    return functools.partial(lg.jit(gradient) if compiled else gradient, np.linspace(0, 1, size))


def _scan(length: int):
    def total(weight, inputs):
        end, _ = lg.scan(lambda y, x: (np.tanh(weight @ y + x), None), np.zeros(8), inputs)
        return np.sum(end)

    return functools.partial(lg.jit(lg.grad(total)), np.eye(8), np.full((length, 8), 0.01))


PROGRAMS = {
    "element loop, eager": functools.partial(_element_loop, compiled=False),
    "element loop, compiled": functools.partial(_element_loop, compiled=True),
    "scan, compiled": _scan,
}
