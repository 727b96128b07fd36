"""Values and derivatives of linear algebra, against SciPy, NumPy, mpmath and finite differences."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import lumigrad as lg
from lumigrad import ops
from lumigrad._numpy_api import unwrap, wrap
from lumigrad._primitives import linalg
from tests.linalg.test_native import normal
from tests.numpy_api.harness import leaves


def assert_slopes(function, *arguments):
    """Both modes, to second order."""
    directions = tuple(normal(*x.shape, dtype=x.dtype, seed=9) for x in arguments)

    def loss(*arguments):
        results = leaves(function(*arguments))
        return sum((y * normal(*y.shape, dtype=y.dtype, seed=7)).real.sum() for y in results)

    def forward(*arguments):
        return lg.jvp(loss, arguments, directions)[1]

    def reverse(function):
        def slope(*arguments):
            gradients = lg.grad(lambda each: function(*each))(arguments)
            return sum(np.vdot(g, t).real for g, t in zip(gradients, directions, strict=True))

        return slope

    def difference(function):
        ahead, behind = (
            function(*[x + h * t for x, t in zip(arguments, directions, strict=True)])
            for h in (1e-6, -1e-6)
        )
        return (ahead - behind) / 2e-6

    assert_allclose([forward(*arguments), reverse(loss)(*arguments)], difference(loss), 1e-5)
    bends = [reverse(inner)(*arguments) for inner in (forward, reverse(loss))]
    assert_allclose(bends, difference(forward), 1e-5)


@pytest.mark.parametrize("lower", [False, True])
def test_solve_triangular_is_scipys(backend, lower):
    a, b, z = normal(2, 4, 4), normal(3, 1, 4, 2), normal(4, dtype="c16")

    def solves(a, b, z):
        pairs = (a, b), (a[0], z), (a[0].astype("f4"), b[0, 0].astype("f4"))
        return [ops.solve_triangular(*pair, lower=lower) for pair in pairs]

    stacked, vector, single = backend(solves)(a, b, z)
    assert (stacked.shape, single.dtype) == ((3, 2, 4, 2), np.float32)
    for i, j in np.ndindex(3, 2):
        assert_allclose(stacked[i, j], scipy.linalg.solve_triangular(a[j], b[i, 0], lower=lower))
    assert_allclose(vector, scipy.linalg.solve_triangular(a[0], z, lower=lower))
    assert_allclose(single, stacked[0, 0], 1e-4)


def test_solve_triangular_names_what_is_wrong(backend):
    solve = backend(ops.solve_triangular)
    solve(np.eye(2), np.ones(2))
    with pytest.raises(np.linalg.LinAlgError, match="solve_triangular: Singular"):
        solve(np.diag([1.0, 0]), np.ones(2))
    with pytest.raises(ValueError, match=r"solve_triangular: shapes \(2, 2\) and \(3,\)"):
        solve(np.eye(2), np.ones(3))


def through_lu(a, b):
    factors, pivots, _ = linalg.lu(unwrap(a))
    solutions = [linalg.lu_solve(factors, pivots, unwrap(b), transpose=t) for t in (False, True)]
    return list(map(wrap, [factors, *solutions]))


@pytest.mark.parametrize("stack", [2, 70])
def test_lu_is_scipys(backend, stack):
    a, b = normal(stack, 3, 3, dtype="c16"), normal(stack, 3, 2, dtype="c16")
    for matrix, right, *found in zip(a, b, *backend(through_lu)(a, b), strict=True):
        system = scipy.linalg.lu_factor(matrix)
        expected = [system[0], *(scipy.linalg.lu_solve(system, right, t) for t in (0, 1))]
        for result, wanted in zip(found, expected, strict=True):
            assert_allclose(result, wanted, 1e-9)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (through_lu, [(4, 4), (4, 2)]),
        (ops.solve_triangular, [(70, 3, 3), (3,)]),
        (lambda x: np.linalg.cholesky(x + 40 * np.eye(83)), [(83, 83)]),
        (lambda x: (*np.linalg.slogdet(x), np.linalg.det(x)), [(4, 4)]),
        # These weigh each vector's phase, which has to move as LAPACK's does.
        (lambda x: (*np.linalg.eigh(x), *np.linalg.eigh(x, "U")), [(4, 4)]),
        (lambda x: [y * y for y in np.linalg.eig(x)], [(4, 4)]),  # LAPACK's signs can jump
        *[(lambda x: np.linalg.svd(x, False), [s]) for s in ((3, 3), (4, 3), (3, 4), (2, 9))],
        (np.linalg.qr, [(3, 5)]),
        (lambda x: np.linalg.pinv(x * [1, 1, 0.01], 0.1), [(4, 3)]),
    ],
)
def test_derivatives_match_finite_differences(function, shapes, dtype):
    arguments = [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    if function is ops.solve_triangular:
        arguments[0] += 5 * np.eye(3)
    assert_slopes(function, *arguments)


def test_eig_is_real_where_numpys_is():
    compiled, turning = lg.jit(np.linalg.eigvals), np.array([[0.0, 1], [-1, 0]])
    for x in (abs(turning), turning, abs(turning) + 1, turning.astype(np.float32)):
        assert_allclose(compiled(x), np.linalg.eigvals(x), atol=1e-15, strict=True)
    assert_allclose(lg.vmap(np.linalg.eigvals)(np.stack([turning, np.eye(2)])), [[1j, -1j], [1, 1]])
    with pytest.raises(np.linalg.LinAlgError, match="infs or NaNs"):
        compiled(turning * np.nan)


EXTREME = """
    solve(x, x[0]); inv(x); det(x); slogdet(x); cholesky(abs(x)); eigvalsh(x); eigvals(x)
    svdvals(x); pinv(x); lstsq(x[:, :2], x[:, 2]); qr(x); cond(x); cond(x, 1); matrix_rank(x)
    norm(x); norm(x, 2); norm(x, 'nuc'); norm(x[0], 3); norm(x[0], -2); matrix_power(x, -2)
"""


@pytest.mark.parametrize(("dtype", "reach"), [(np.float64, 1e140), (np.float32, 1e17)])
@pytest.mark.parametrize(
    "source", [s.strip() for s in EXTREME.replace("\n", ";").split(";") if s.strip()]
)
def test_extreme_and_unequal_magnitudes_give_numpys_values(source, dtype, reach):
    function = eval(f"lambda x: {source}", vars(np.linalg).copy())
    compiled, plain = lg.jit(function), normal(3, 3) / 4 + np.diag([2, 3, 4])
    uneven = np.array([reach**0.5, 1, reach**-0.5])
    matrices = [plain * scale for scale in (1, reach, 1 / reach, reach**2, reach**-2, 0)]
    matrices += [plain * uneven * uneven[:, None], plain * np.nan]
    for x in matrices[: 7 if "lstsq" in source else None]:  # NumPy's prints a complaint about NaN
        with np.errstate(all="ignore"):
            try:
                expected = leaves(function(x := x.astype(dtype)))
            except np.linalg.LinAlgError:
                with pytest.raises(np.linalg.LinAlgError):
                    compiled(x)
                continue
            results = leaves(compiled(x))
        for result, wanted in zip(results, expected, strict=True):
            floor = np.finfo(dtype).eps * np.abs(np.nan_to_num(wanted, posinf=0)).max(initial=0)
            tolerance = 1e-4 if dtype == np.float32 else 1e-11
            assert_allclose(result, wanted, tolerance, 8 * floor, err_msg=f"of {x}", strict=True)


@pytest.mark.parametrize("scales", [(1e150, 1, 1e-150), (1e-120,) * 3, (1e120,) * 3, (1e9, 1, 0)])
def test_the_gradient_of_det_keeps_its_range(scales):
    x = normal(3, 3) * np.array(scales)[:, None]
    minors = [np.delete(np.delete(x, i, 0), j, 1).tolist() for i, j in np.ndindex(3, 3)]
    with mpmath.workdps(50):
        values = [float(mpmath.mpf(a) * d - mpmath.mpf(b) * c) for (a, b), (c, d) in minors]
    expected = (values * (-1.0) ** np.arange(9)).reshape(3, 3)
    for gradient in (lg.grad(np.linalg.det), lg.jit(lg.grad(np.linalg.det), strict=True)):
        assert_allclose(gradient(x), expected, 1e-11)


def test_float32_is_solved_in_double_precision(backend):
    hilbert, ones = scipy.linalg.hilbert(5).astype(np.float32), np.ones(5, np.float32)
    found = backend(lambda a, b: (np.linalg.solve(a, b), np.linalg.cholesky(a)))(hilbert, ones)
    assert_allclose(found[0], np.linalg.solve(hilbert, ones), 2e-7, strict=True)
    assert_allclose(found[1], np.linalg.cholesky(hilbert), 2e-7, strict=True)
