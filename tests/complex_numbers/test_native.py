"""Complex values at the edges of a native program, and transforms of every kind of length."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lumigrad as lg
from lumigrad._passes.complex_pairs.fourier import radices


def normal(*shape, dtype=np.complex128):
    return (np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j]).astype(dtype)


@pytest.mark.parametrize("length", [1, 2, 17, 18, 34, 127, 254, 289, 1001, 4374, 32768])
def test_transforms_as_products_are_as_accurate_as_numpys(length):
    assert radices(length) is not None

    def run(z):
        return np.fft.fft(z, axis=0), np.fft.rfft(z.imag, axis=0), np.fft.irfft(z, length, 0)

    z = normal(length, 3, dtype=np.complex64)
    for result, exact in zip(lg.jit(run, strict=True)(z), run(z.astype(complex)), strict=True):
        assert result.real.dtype == np.float32
        assert np.linalg.norm(result - exact) <= 4e-7 * np.linalg.norm(exact)


def test_arguments_in_any_layout_are_read_before_they_are_overwritten():
    def exchange(z, w):
        old = z.copy()
        z[...] = w.conj().T * z[::-1]
        w.real, w.imag = w.imag.copy(), old.real.T
        return old.imag * 2

    run = lg.jit(exchange, strict=True)
    for layout in (np.copy, np.asfortranarray, lambda z: np.repeat(z, 2, 1)[:, ::-2]):
        given, expected = ([layout(normal(9, 13)), layout(normal(13, 9))] for _ in range(2))
        for _ in range(3):
            assert_allclose(run(*given), exchange(*expected), atol=1e-12)
        for result, wanted in zip(given, expected, strict=True):
            assert_allclose(result, wanted, atol=1e-12)


def test_a_batch_that_runs_in_blocks_of_rows():
    def loss(weight, z):
        hidden = np.tanh(np.fft.fft(z) @ weight / 200)
        return np.mean(np.abs(np.fft.ifft(hidden, 131)) ** 2), hidden

    function, arguments = lg.grad(loss, (0, 1), has_aux=True), (normal(24, 7), normal(3001, 24))
    both = [run(*arguments) for run in (lg.jit(function, strict=True), function)]
    for result, expected in zip(*[(*gradients, hidden) for gradients, hidden in both], strict=True):
        assert_allclose(result, expected, 1e-9, 1e-18)


def test_scatters_that_mix_the_parts(backend):
    def run(z):
        products, highest = z.copy(), z.copy()
        np.multiply.at(products, [0, 2, 0], z[1:])
        np.maximum.at(highest, [0, 2, 0], z[1:])
        return products, highest, np.maximum.accumulate(z), np.prod(z[:0]), np.sort(z)

    for result, expected in zip(backend(run)(normal(4)), run(normal(4)), strict=True):
        assert_allclose(result, expected)
