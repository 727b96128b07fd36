"""An array's order in memory decides whether a reshape is a view, so it must be NumPy's."""

import numpy as np
import pytest

import lumigrad as lg
from tests.numpy_api.cases import FAMILIES
from tests.numpy_api.harness import Case, eager, make_inputs

ORDERS = {
    "C": lambda array: array,
    "Fortran": lambda array: array.copy("F"),
    "rotated": lambda a: np.moveaxis(np.moveaxis(a, 0, -1).copy(), -1, 0) if a.ndim else a,
}


def axis_orders(results):
    return [
        sorted((a for a in range(x.ndim) if x.shape[a] > 1), key=lambda a: -abs(x.strides[a]))
        for x in results
        if np.ndim(x) > 1 and x.dtype.kind == "f"
    ]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_floating_result_has_numpys_order(family, order):
    for case in map(Case, FAMILIES[family]):
        inputs = {name: ORDERS[order](array) for name, array in make_inputs(0).items()}
        found = eager(lambda x, case=case: str(axis_orders(case(x))))(inputs)
        assert found == str(axis_orders(case.reference(inputs))), case.source


def poked(y):
    y.reshape(-1)[1] = 100
    return y


def poked_before_reading(y):
    flat = y.ravel()
    y[0, 0] = 100
    return flat


def with_shifted_diagonal(x):
    y = x @ x.T
    np.einsum("ii->i", y)[...] += x[:, 0]
    return y


PROGRAMS = {
    "product": lambda x: poked(x * 2),
    "transposed product": lambda x: poked(x.T * 2),
    "alias": lambda x: poked_before_reading(x * 2),
    "zeros_like": lambda x: poked(np.zeros_like(x)) * x,
    "where": lambda x: poked(np.where(x.T > 0, x.T, 0)),
    "columns": lambda x: poked(x[:, [1, 7]]),
    "late rows": lambda x: poked(x[4:, [1, 7]]),
    "deleted": lambda x: poked(np.delete(x, [5, 7], axis=1)),
    "einsum": lambda x: poked(np.einsum("ij,kj->ki", x, x * x)),
    "stacked product": lambda x: poked(x.reshape(2, 3, 4, 2).swapaxes(0, 1) @ x[:2, :2]),
    "diagonal": with_shifted_diagonal,
    "kept order": lambda x: x.ravel("K"),
    "any order": lambda x: (x * 2).reshape(-1, order="A"),
    "flags": lambda x: x * (2 if x.flags.f_contiguous else 3),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_that_show_the_order_agree_with_numpy(name):
    def loss(x):
        y = PROGRAMS[name](x)
        return np.sum(np.sin(y) * np.arange(y.size).reshape(y.shape))

    compiled, compiled_gradient = lg.jit(loss, strict=True), lg.jit(lg.grad(loss), strict=True)
    values, direction = np.random.default_rng(0).normal(size=(2, 6, 8))
    layouts = [np.copy, np.asfortranarray, lambda a: np.asfortranarray(a[::-1])[::-1], np.copy]
    for laid_out in layouts:
        x = laid_out(values)
        assert compiled(x) == pytest.approx(loss(x))
        value, gradient = lg.value_and_grad(loss)(x)
        assert value == pytest.approx(loss(x))
        ahead, behind = (loss(laid_out(values + h * direction)) for h in (1e-6, -1e-6))
        for found in (gradient, compiled_gradient(x)):
            assert np.sum(found * direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)


def test_one_recording_serves_every_order_that_cannot_show():
    compiled = lg.jit(lambda x: np.cumsum(np.where(x > 0, x, 0).reshape(-1)))
    x = np.random.default_rng(0).normal(size=(3, 4))
    for array in (x, np.asfortranarray(x)):
        np.testing.assert_allclose(compiled(array), np.cumsum(np.maximum(x, 0)))
    assert compiled.recordings == 1
