"""Programs that were written for plain NumPy and SciPy compile and differentiate as they are."""

import inspect

import numpy as np
import pytest

import lumigrad as lg
from tests.traceable.corpus import dynamics, fluids, kernels, spectral, with_scipy

# Each takes a vector of three parameters near 1.
PROGRAMS = {
    name: function
    for module in (dynamics, fluids, kernels, spectral, with_scipy)
    for name, function in vars(module).items()
    if inspect.isfunction(function)
    and function.__module__ == module.__name__
    and not name.startswith("_")
    and next(iter(inspect.signature(function).parameters)) in ("p", "params")
    and name != "pressure_poisson"
}
START = np.array([0.9, 1.1, 1.05])


def scalar_loss(program):
    def loss(p):
        result = np.ravel(program(p))
        return np.sum(np.cos(np.arange(result.size)) * result)

    return loss


def central_differences(f, p, step=1e-6):
    return np.array([(f(p + step * e) - f(p - step * e)) / (2 * step) for e in np.eye(len(p))])


def test_the_corpus_is_large_and_knows_nothing_of_lumigrad():
    assert len(PROGRAMS) >= 50
    modules = {inspect.getmodule(program) for program in PROGRAMS.values()}
    assert not any("lumigrad" in inspect.getsource(module) for module in modules)


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_recording_gives_the_plain_value_and_its_gradient(name):
    loss = scalar_loss(PROGRAMS[name])
    points = [START, START + 0.002]
    expected = [(loss(p), central_differences(loss, p)) for p in points]
    eager = lg.value_and_grad(lg.traceable(loss))
    compiled = lg.jit(eager, strict=True)
    found = [*map(compiled, points), eager(START)]
    for (value, gradient), (plain, slope) in zip(found, [*expected, expected[0]], strict=True):
        np.testing.assert_allclose(value, plain, rtol=1e-10)
        np.testing.assert_allclose(gradient, slope, rtol=1e-5, atol=1e-7)
        assert np.any(slope)
    assert compiled.recordings == 1
    assert loss(START) == expected[0][0]
