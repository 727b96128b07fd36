"""Compiled complex arithmetic at branch cuts, at the ends of the range, and on NaN."""

import itertools

import numpy as np
import pytest

import lumigrad as lg

UNARY = (
    "abs angle sign sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin "
    "arccos arctan arcsinh arccosh arctanh reciprocal"
)
DTYPES = [np.complex64, np.complex128]


def grid(sizes, dtype):
    parts = [sign * size for size in sizes for sign in (1.0, -1.0)]
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


def assert_close_where_finite(result, expected, label, points):
    """To a few roundings of the number's size. Where NumPy's is not finite, neither is ours."""
    info = np.finfo(expected.dtype)
    finite = np.isfinite(expected)
    gap = np.abs(result.astype(np.clongdouble) - expected)
    size = np.maximum(abs(expected.real), abs(expected.imag))
    wrong = np.where(finite, ~(gap <= 32 * info.eps * size + 4 * info.tiny), np.isfinite(result))
    assert not wrong.any(), (label, points[wrong][:3], result[wrong][:3], expected[wrong][:3])


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_keep_numpys_branches_and_range(dtype, backend):
    info = np.finfo(dtype)
    edge = np.log(info.max) + 0.2  # exp overflows, but not its product with a cosine
    sizes = [0, 8 * info.tiny, 1e-9, 0.4, 1, 1.001, 2.5, 30, edge, 1e9, info.max**0.7, info.max / 9]
    z, functions = grid(sizes, dtype), [getattr(np, name) for name in UNARY.split()]
    with np.errstate(all="ignore"):
        results = backend(lambda z: [function(z) for function in functions])(z)
        for function, result in zip(functions, results, strict=True):
            assert_close_where_finite(result, function(z), function.__name__, z)


@pytest.mark.parametrize("dtype", DTYPES)
def test_quotients_do_not_overflow_and_powers_of_zero_are_defined(dtype, backend):
    info = np.finfo(dtype)
    z, small = grid([0, info.tiny**0.7, 3, info.max**0.7], dtype), grid([0, 0.5, 2], dtype)
    with np.errstate(all="ignore"):
        results = backend(lambda z, w: (z[:, None] / z, w[:, None] ** w))(z, small)
        expected = z[:, None] / z, small[:, None] ** small
        for result, wanted, points in zip(results, expected, (z, small), strict=True):
            assert_close_where_finite(result, wanted, "", np.array(np.meshgrid(points, points)).T)


def test_order_and_tests_with_nan_and_infinity(backend):
    z = grid([0, 1, np.inf, np.nan], complex)

    def run(z):
        pairs = [f(z[:, None], z) for f in (np.less, np.greater_equal, np.equal, np.maximum)]
        tests = [np.isnan(z), np.isinf(z), np.isfinite(z), z.astype(bool), np.nan_to_num(z)]
        return [*pairs, *tests, np.argsort(z, stable=True), np.abs(z), np.argmax(z)]

    with np.errstate(all="ignore"):
        for result, expected in zip(backend(run)(z), run(z), strict=True):
            np.testing.assert_allclose(result, expected, 1e-15)


def test_a_zero_part_of_a_product_chooses_the_side_of_a_cut():
    def root(x):
        return np.sqrt((x + 0j) * -1), np.sqrt(-(x + 0j)), np.log(1j * 1j * x)

    x = np.array([4.0, 0.5])
    np.testing.assert_allclose(lg.jit(root, strict=True)(x), root(x))
