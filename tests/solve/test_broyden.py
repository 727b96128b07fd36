import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import lumigrad as lg


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_the_inverse_hessian_is_positive_and_meets_the_secant_equation():
    seen = [np.linspace(-1, 1, 7)]
    inverse = lg.minimize(
        rosenbrock, seen[0], method="SSBroyden", maxiter=12, callback=seen.append
    ).hess_inv
    change = optimize.rosen_der(seen[-1]) - optimize.rosen_der(seen[-2])
    assert_allclose(inverse @ change, seen[-1] - seen[-2], atol=1e-12)
    assert np.array_equal(inverse, inverse.T) and np.linalg.eigvalsh(inverse).min() > 0


def test_it_fits_a_network_far_better_than_bfgs():
    x = np.linspace(-1, 1, 60)[:, None]

    def loss(p):
        return np.mean((np.tanh(np.tanh(x * p.a + p.b) @ p.c) @ p.d - np.sin(4 * x[:, 0])) ** 2)

    normal = np.random.default_rng(0).normal
    start = {"a": normal(size=6), "b": normal(size=6), "c": normal(size=(6, 6)), "d": np.zeros(6)}
    ours, theirs = (lg.minimize(loss, start, method=m, maxiter=500) for m in ("SSBroyden", "BFGS"))
    assert ours.fun < theirs.fun / 10


def test_the_update_is_in_place():
    weights, peaks = np.linspace(1, 50, 1000), []

    def watch(_):
        peaks.append(tracemalloc.get_traced_memory()[1] if tracemalloc.is_tracing() else 0)
        tracemalloc.start()

    try:
        lg.minimize(
            lambda w: weights @ w**2, np.ones(1000), method="SSBroyden", maxiter=4, callback=watch
        )
    finally:
        tracemalloc.stop()
    assert len(peaks) == 4 and max(peaks) < 1000**2


def test_too_many_parameters_are_refused_before_any_work():
    with pytest.raises(lg.LumigradError, match=r"at most 10,000.*L-BFGS-B"):
        lg.minimize(pytest.fail, np.zeros(10_001), method="SSBroyden")
