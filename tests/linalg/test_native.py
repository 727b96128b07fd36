"""Factorisations and solves in native code, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import lumigrad as lg
from lumigrad import ops
from lumigrad._core import Graph
from lumigrad._executors.native.program import build_program
from lumigrad._executors.native.steps import HostCall, Launch, LoopStep, walk
from lumigrad._executors.native.target import CROSS_TARGETS
from lumigrad._numpy_api import unwrap, wrap
from tests.native.harness import check_function, graph_of


def normal(*shape, dtype=np.float64, seed=0):
    parts = np.random.default_rng(seed).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def on_values(function):
    return lambda *values: [unwrap(y) for y in function(*map(wrap, values))]


def steps_of(function, *arrays):
    graph: Graph = graph_of(on_values(function), *arrays)
    return build_program(graph, {}, CROSS_TARGETS["x86-64-windows"]).steps


def labels(steps):
    return [step.name for step in walk(steps) if isinstance(step, Launch)]


def solves(a, b):
    gram = a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)
    return [
        np.linalg.solve(a, b),
        *np.linalg.slogdet(a),
        factor := np.linalg.cholesky(gram),
        np.linalg.solve(factor.mT, b),
        ops.solve_triangular(gram, b, lower=True),
    ]


@pytest.mark.parametrize(
    ("stack", "size", "columns", "dtype"),
    [
        ((), 1, 1, "f8"),
        ((), 2, 3, "f4"),
        ((70,), 3, 1, "f8"),
        ((2, 3), 4, 7, "f8"),
        ((), 9, 29, "f4"),
        ((2,), 23, 2, "f8"),
        ((), 64, 64, "f8"),
        ((2,), 5, 3, "c16"),
        ((), 3, 1, "c8"),
    ],
)
def test_solves_are_numpys(stack, size, columns, dtype):
    a, b = normal(*stack, size, size, dtype=dtype), normal(*stack, size, columns, dtype=dtype)
    gram = a @ a.conj().mT + np.eye(size, dtype=dtype)
    factor = np.linalg.cholesky(gram)
    expected = [np.linalg.solve(a, b), *np.linalg.slogdet(a), factor]
    expected += [np.linalg.solve(factor.mT, b), np.linalg.solve(np.tril(gram), b)]
    tolerance = 2000 * np.finfo(dtype).eps * (1 if dtype in ("f4", "c8") else 100)
    for result, wanted in zip(lg.jit(solves, strict=True)(a, b), expected, strict=True):
        assert_allclose(result, wanted, tolerance, tolerance, strict=True)
    assert not any(isinstance(step, HostCall) for step in walk(steps_of(solves, a, b)))


@pytest.mark.parametrize("dtype", ["f8", "c16", "f4"])
@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (2, 5, 3), (40, 33)])
def test_lapack_stays_inside_its_memory(shape, dtype):
    def factorisations(x):
        square = x[..., : shape[-1], :]
        values, vectors = np.linalg.eig(square)
        thin, full = np.linalg.svd(x, False), np.linalg.svd(x.mT)
        return [
            *map(abs, (*thin, *full[:2], *np.linalg.eigh(square, "U"), vectors)),
            *(values, *np.linalg.qr(x), np.linalg.svdvals(x * 2), np.linalg.eigvalsh(square)),
        ]

    x = normal(*shape, dtype=dtype)
    executable = check_function(on_values(factorisations), x, exact=0)
    assert "outside native code: nothing" in executable.describe()


def test_the_same_matrices_raise_as_in_lapack():
    """Whether elimination meets an exact zero depends on its rounding."""
    rng, outcomes = np.random.default_rng(0), set()

    def raises(function, x):
        try:
            function(x)
        except np.linalg.LinAlgError:
            return True
        return False

    def lapack_inverse(x):
        if scipy.linalg.lapack.dgetrf(x)[2]:
            raise np.linalg.LinAlgError

    inverse, cholesky = lg.jit(np.linalg.inv, strict=True), lg.jit(np.linalg.cholesky, strict=True)
    inverse(np.eye(4)), cholesky(np.eye(4))
    stacked = lg.grad(lambda x: np.linalg.inv(x).sum())
    for _ in range(100):
        thin = rng.integers(-9, 9, (4, 3)).astype(float)
        x, gram = thin @ rng.integers(-9, 9, (3, 4)), thin @ thin.T
        outcomes.add(expected := raises(lapack_inverse, x))
        assert raises(inverse, x) == raises(stacked, np.stack([x] * 80)) == expected
        assert raises(cholesky, gram) == raises(np.linalg.cholesky, gram)
    assert outcomes == {True, False}


def test_a_step_that_raises_changes_nothing():
    def objective(model, params, state, batch):
        return np.linalg.solve(params["weight"] * batch, np.ones(2, np.float32)).sum(), state, {}

    ts = lg.TrainState(None, {"weight": np.ones((2, 2), np.float32)}, {}, lg.optim.SGD(0.01))
    for _ in range(3):
        ts.train_step(objective, np.eye(2, dtype=np.float32))
    before = np.array(ts.params["weight"])
    with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
        ts.train_step(objective, np.float32([[1, 1], [0, 0]]))
    assert (ts.params["weight"] == before).all()


def test_one_factorisation_serves_solves_determinants_and_derivatives():
    def loss(a, b):
        return b @ np.linalg.solve(a, b) + np.linalg.slogdet(a)[1] + np.linalg.inv(a)[0, 1]

    def curvature(a, b):
        return [lg.jvp(lambda a: lg.grad(loss)(a, b), (a,), (a,))[1]]

    for size, routine in ((3, "lu"), (50, "getrf")):
        assert labels(steps_of(curvature, normal(size, size), normal(size))).count(routine) == 1


def test_a_cholesky_factor_is_not_factorised_again():
    def loss(a, b):
        factor = np.linalg.cholesky(a)
        return b @ np.linalg.solve(factor.T, np.linalg.solve(factor, b))

    found = labels(steps_of(lambda a, b: [lg.grad(loss)(a, b)], normal(50, 50), normal(50)))
    assert found.count("potrf") == 1
    assert not {"getrf", "lu_solve"} & set(found)


def test_a_loop_factorises_a_fixed_matrix_once_and_a_changing_one_once_a_step():
    def loss(a, y):
        def step(y, _):
            return np.linalg.solve(a, y) + np.linalg.solve(a + np.diag(y), y), None

        return lg.scan(step, y, None, length=9)[0].sum()

    steps = steps_of(lambda a, y: [lg.grad(loss)(a, y)], normal(3, 3), normal(3))
    assert labels(steps).count("lu") == 2
    assert labels([step for step in steps if isinstance(step, LoopStep)]).count("lu") == 1


def test_a_stack_of_right_sides_shares_its_matrix():
    a, b = normal(3, 3), normal(40, 3)
    mapped = lg.vmap(lambda a, b: np.linalg.solve(a, b), in_axes=(None, 0))
    assert_allclose(mapped(a, b), np.linalg.solve(a, b.T).T)
    (factorisation,) = (
        step for step in steps_of(lambda a, b: [mapped(a, b)], a, b) if labels([step]) == ["lu"]
    )
    assert factorisation.kernel.shape == (3, 3)
