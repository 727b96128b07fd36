"""Programs that look at what they hold take the same course on traced values as on real ones."""

import numbers

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lumigrad as lg

POINTS = np.array([0.3, 0.7, 1.1]), np.array([0.9, 0.2, 0.6])
TABLE = np.arange(6.0).reshape(2, 3)


def written_flat(make, order="C"):
    def program(x):
        array = make(TABLE * x)
        array.ravel(order)[1] = x[0]
        array.reshape(-1)[2] = x[1]
        return array * np.sum(array.ravel("K") * np.arange(6))

    return program


def written_through_view(x):
    y = x * 2
    y.view()[0] = x[1]
    return y


def scalar_entry_is_a_view(x):
    p = lg.ComponentArray(w=x, nu=x[0])
    nu = p.nu
    nu += x[1]
    return np.array([p.nu, p.nu[None][0]]) * p.nu


PROGRAMS = {
    "an array": lambda x: x * (2 + isinstance(x * 1, np.ndarray)),
    "a float": lambda x: x * (2 + isinstance(x[0], float) - 2 * isinstance(x[0], np.ndarray)),
    "a real": lambda x: x * (2 + isinstance(x[0], numbers.Real)),
    "an integer": lambda x: x * (2 + isinstance(np.argmax(x), np.integer)),
    "a scalar with axes": lambda x: x.sum()[..., None] * x + x[0][None, None] + x[1][()],
    "a scalar is not iterable": lambda x: x * (2 + np.iterable(x[0])),
    "the mean of a list": lambda x: np.mean([v * v for v in x]),
    "statistics of objects": lambda x: np.std(np.array([x[0], x[1] ** 2, 1.0])),
    "view": written_through_view,
    "scalar entry": scalar_entry_is_a_view,
    "transposed operand": written_flat(lambda a: a.T * 2),
    "mixed operands": written_flat(lambda a: a.T + TABLE.T.copy()),
    "Fortran copy": written_flat(lambda a: a.copy("F"), "F"),
    "C copy": written_flat(lambda a: a.T.copy()),
    "kept copy": written_flat(lambda a: np.copy(a.T)),
    "astype": written_flat(lambda a: a.T.astype(float)),
    "like": written_flat(lambda a: np.ones_like(a.T)),
    "Fortran zeros": written_flat(lambda a: np.zeros((2, 3), order="F", like=a), "F"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_plain_compiled_and_differentiated_agree(name):
    program = PROGRAMS[name]

    def loss(x):
        return np.sum(np.sin(program(x)))

    compiled = lg.jit(lambda x: (program(x), lg.grad(loss)(x)), strict=True)
    for x in POINTS:
        differences = [(loss(x + step) - loss(x - step)) / 2e-7 for step in 1e-7 * np.eye(3)]
        value, gradient = compiled(x)
        assert_allclose(value, program(x), strict=True)
        assert_allclose([gradient, lg.grad(loss)(x)], [differences] * 2, atol=1e-5)
    assert compiled.recordings == 1


def test_the_mean_of_a_list_keeps_float32():
    assert lg.jit(lambda x: np.mean([x[0], x[1]]))(np.ones(2, np.float32)).dtype == np.float32


def test_a_view_in_another_dtype_is_read_only():
    x = np.array([1.0, -2.0])
    assert lg.jit(lambda x: x.view(np.int64) + 0)(x).tolist() == x.view(np.int64).tolist()
    with pytest.raises(ValueError, match="read-only"):
        lg.jit(lambda x: x.view(np.int64).fill(0))(x)


@pytest.mark.parametrize(
    ("program", "fix"),
    [
        (lambda x: np.linalg.det(np.array([[x[0], 1], [1, x[1]]])), "like=x"),
        (lambda x: np.exp(np.array([x[0], 1.0])).sum(), "like=x"),
        (lambda x: np.sum(x * np.ma.array(POINTS[1], mask=[0, 1, 0])), "filled"),
    ],
)
def test_what_cannot_be_traced_names_the_fix_and_runs_eagerly_under_jit(program, fix):
    with pytest.raises(lg.TraceError, match=fix):
        lg.grad(program)(POINTS[0])
    with pytest.warns(lg.FallbackWarning, match=fix):
        assert lg.jit(program)(POINTS[0]) == program(POINTS[0])


def test_a_mapped_index_into_a_plain_array_names_the_fix():
    with pytest.raises(lg.TraceError, match=r"ops\.gather"):
        lg.vmap(lambda i: TABLE[i])(np.arange(2))
