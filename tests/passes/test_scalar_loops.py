"""Loops that the native executor runs as one kernel, or with their carries in a stack."""

import numpy as np
import pytest

import lumigrad as lg

from .steppers import normal


def step(carry, row, p):
    level, trend, count, rising = carry
    new = p[0] * row[1] + (1 - p[0]) * np.tanh(level + trend)
    carry = new, np.where(rising, trend, p[1] * (new - level)), count + (new > 0), new > level
    return carry, (level, new, row[0])


def in_python(start, rows, p, reverse):
    carry, ys = start, []
    for row in rows[::-1] if reverse else rows:
        carry, y = step(carry, row, p)
        ys.append(y)
    return carry, [
        np.stack(column[::-1] if reverse else column) for column in zip(*ys, strict=True)
    ]


@pytest.mark.parametrize("shape", [(), (1,), (5,)])
@pytest.mark.parametrize("length", [1, 40])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_loop_gives_what_python_does(reverse, length, shape):
    def run(start, rows, p):
        carry, ys = lg.scan(lambda c, row: step(c, row, p), start, rows, reverse=reverse)
        return carry, [2 * y for y in ys]

    start = np.full(shape, 0.1), np.zeros(shape), np.zeros(shape, int), np.ones(shape, bool)
    rows, p, compiled = normal(length, 2, *shape), np.array([0.3, 0.6]), lg.jit(run, strict=True)
    (carry, ys), (last, expected) = compiled(start, rows, p), in_python(start, rows, p, reverse)
    assert ("as one kernel" in compiled.explain()) == (shape != (5,))
    for result, wanted in zip([*carry, *ys], [*last, *[2 * y for y in expected]], strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-12)
