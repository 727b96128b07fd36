"""Along a branch cut, the slope belongs to the side that gave the value."""

import numpy as np
import pytest

import lumigrad as lg


@pytest.mark.parametrize("function", [np.arcsin, np.arccos, np.arccosh, np.arcsinh, np.arctanh])
def test_slopes_along_both_sides_of_the_cuts(function):
    def along_the_axes(x):
        real, imaginary = x.astype(complex), x * 1j + 0.0
        z = function(np.stack([real, np.conj(real), imaginary, -np.conj(imaginary)]))
        return np.array([1.0, 3.0, 9.0, 27.0]) @ (z.real + 2 * z.imag)

    x = np.array([1.7, -1.7, 0.4])
    expected = (along_the_axes(x + 1e-6) - along_the_axes(x - 1e-6)) / 2e-6
    slope = lg.grad(lambda x: np.sum(along_the_axes(x)))
    for run in (slope, lg.jit(slope, strict=True)):
        np.testing.assert_allclose(run(x), expected, rtol=1e-6)
