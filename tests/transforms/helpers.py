"""What the tests of the transformations share."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._autodiff.boundary import extract_values
from lumigrad._autodiff.calls import FlatFunction
from lumigrad._core import trace, trees


def eager(f):
    return f


def compiled(f):
    return lg.jit(f, strict=True)


backends = pytest.mark.parametrize("run", [eager, compiled])


def assert_close(got, expected, tolerance=1e-10):
    """Trees of plain arrays and NumPy scalars, equal in structure, shape and value."""
    (leaves, structure), (wanted, wanted_structure) = trees.flatten(got), trees.flatten(expected)
    assert structure == wanted_structure
    for leaf, want in zip(leaves, wanted, strict=True):
        assert isinstance(leaf, np.ndarray | np.generic)
        assert leaf.shape == np.shape(want)
        np.testing.assert_allclose(leaf, want, rtol=tolerance, atol=tolerance, equal_nan=False)


def finite_jacobian(f, x, step=1e-6):
    """Central differences of a plain NumPy function, shaped y.shape + x.shape."""
    x = np.asarray(x, float)
    units = np.eye(x.size).reshape(x.size, *x.shape)
    columns = [(np.asarray(f(x + step * u)) - f(x - step * u)) / (2 * step) for u in units]
    return np.stack(columns, -1).reshape(columns[0].shape + x.shape)


def recorded(f, *args):
    """The graph that `f` of these arrays makes."""
    values, layout = extract_values(args, "arguments")
    graph, _ = trace(FlatFunction(f, layout, "f"), values)
    graph.check()
    return graph


def count(graph, name):
    return sum(node.primitive.name == name for node in graph.walk())


def python_scan(f, carry, xs, reverse=False):
    ys = []
    for x in xs[::-1] if reverse else xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, np.stack(ys[::-1] if reverse else ys)


def python_while(cond, body, state, max_steps):
    while cond(state):
        state = body(state)
    return state


def python_cond(pred, f, g, *args):
    return f(*args) if pred else g(*args)
