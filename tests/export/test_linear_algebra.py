"""Factorisations and solves in both formats, against NumPy's and SciPy's LAPACK."""

import numpy as np
import pytest
import scipy.linalg

import lumigrad as lg
from lumigrad import ops
from tests.export.helpers import assert_close, doubles, exported


@pytest.mark.parametrize(
    ("size", "dtype"), [(1, np.float64), (3, np.float32), (7, np.float64), (40, np.float64)]
)
def test_factorisations_and_solves(size, dtype, path):
    def f(a, definite, b):
        general = np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a)
        return *general, np.linalg.cholesky(definite)

    def arguments(rows, seed):
        a = doubles(rows, size, size, seed=seed)
        # Cholesky reads only the lower triangle.
        definite = np.tril(a @ a.mT + np.eye(size))
        return tuple(x.astype(dtype) for x in (a, definite, doubles(rows, size, 2)))

    model = exported(f, arguments(3, 0), path)
    for rows in (1, 5) if path.suffix == ".onnx" else (3,):
        given = arguments(rows, 1)
        assert_close(model(*given), f(*given), 1e-9 if dtype is np.float64 else None)


@pytest.mark.parametrize("lower", [True, False])
def test_a_triangular_solve_reads_one_triangle(lower, path):
    a, b = doubles(5, 5) + 3 * np.eye(5), doubles(5, 2, seed=1)
    model = exported(lambda a, b: ops.solve_triangular(a, b, lower=lower), (a, b), path)
    spoilt = np.where(np.tri(5, dtype=bool) if lower else np.tri(5, dtype=bool).T, a, np.nan)
    assert_close(model(spoilt, b), scipy.linalg.solve_triangular(a, b, lower=lower))


def test_the_gradient_of_a_solve(path):
    a, b, weights = doubles(6, 6), doubles(6, seed=1), doubles(6, seed=2)
    model = exported(lg.grad(lambda a: np.linalg.solve(a, b) @ weights), np.eye(6), path)
    assert_close(model(a), -np.outer(np.linalg.solve(a.T, weights), np.linalg.solve(a, b)))


def test_only_a_singular_matrix_fails(path):
    model = exported(np.linalg.inv, np.eye(3), path)
    for corner in ([[1, 1], [1, 1 + 2.0**-40]], [[1e20, 1e20], [1, 2]], [[0, 1], [1e-200, 0]]):
        a = scipy.linalg.block_diag(corner, 1.0)
        assert_close(model(a), np.linalg.inv(a))
    for a in (np.zeros((3, 3)), np.ones((3, 3)), np.arange(1.0, 10).reshape(3, 3)):
        with pytest.raises(Exception, match="Singular matrix"):
            model(a)
    assert np.isnan(model(np.diag([1, np.nan, 1]))[0]).any()


def test_only_an_indefinite_matrix_fails(path):
    model = exported(np.linalg.cholesky, np.eye(2), path)
    a = np.array([[1, 1], [1, 1 + 2.0**-40]])
    assert_close(model(a), np.linalg.cholesky(a))
    for a in (np.zeros((2, 2)), np.ones((2, 2)), -np.eye(2), np.array([[1.0, 2], [2, 1]])):
        with pytest.raises(Exception, match="not positive definite"):
            model(a)


def test_a_determinant_and_its_gradient_at_every_rank(path):
    def cofactor(a, i, j):
        return (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

    model = exported(lg.value_and_grad(np.linalg.det), np.eye(4), path)
    products = [doubles(4, rank) @ doubles(rank, 4, seed=1) for rank in range(5)]
    for a in (*products, np.ones((4, 4)), np.diag([2.0, 0, 3, -1]), np.eye(4, k=1)):
        cofactors = [[cofactor(a, i, j) for j in range(4)] for i in range(4)]
        assert_close(model(a), (np.linalg.det(a), np.array(cofactors)))


def test_a_stiff_equation_with_long_steps(path):
    def robertson(t, y):
        a, b, c = 0.04 * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
        return np.array([c - a, a - b - c, b])

    def f(start):
        return lg.odeint(robertson, start, np.array([0, 1e5, 1e11]), method="stiff")

    start = np.array([1.0, 0, 0])
    (amounts,) = exported(f, start, path)(start)
    assert amounts[1, 0] == pytest.approx(0.017866, rel=1e-4)
    assert_close([amounts], f(start), 1e-8)
