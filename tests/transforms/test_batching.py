import numpy as np
import pytest

import lumigrad as lg
from tests.inputs import normal
from tests.transforms.helpers import assert_close, backends, finite_jacobian


def edit(x, w):
    x[1:] += w[0, 1:]
    np.add.at(x, np.array([0, 0]), w[1, :2])
    return x


FUNCTIONS = [
    lambda x, w: np.tanh(w @ x),
    lambda x, w: np.cumsum(x * w, axis=1)[::-1].max(axis=0),
    lambda x, w: w[np.argmax(x) % 2] * np.sort(x),
    lambda x, w: np.concatenate([x, w.ravel(), np.ones(2)]),
    lambda x, w: np.linalg.solve(w.T @ w + np.eye(3), x),
    lambda x, w: np.ones(2),
    edit,
]


@backends
@pytest.mark.parametrize("in_axes", [(0, 0), (1, None), (None, -1)])
def test_vmap_matches_a_loop(in_axes, run):
    xs, ws = normal(4, 3), normal(4, 2, 3, seed=1)
    args = [
        a[0] if i is None else np.moveaxis(a, 0, i) for a, i in zip((xs, ws), in_axes, strict=True)
    ]
    before = [a.copy() for a in args]
    lanes = [
        (xs[0 if in_axes[0] is None else i], ws[0 if in_axes[1] is None else i]) for i in range(4)
    ]
    expected = [np.stack([f(x.copy(), w) for x, w in lanes], -1) for f in FUNCTIONS]
    assert_close(run(lambda *a: [lg.vmap(f, in_axes, -1)(*a) for f in FUNCTIONS])(*args), expected)
    assert_close(args, before)


@backends
def test_axes_as_trees_nested_maps_and_keywords(run):
    def f(tree, flag, *, shift):
        assert flag is True
        return {"sum": tree["a"] + tree["b"][0] + shift, "same": tree["b"][1]}

    def call(a, b):
        mapped = lg.vmap(f, ({"b": [1, None], "a": 0}, None), {"sum": 1, "same": None})
        outer = lg.vmap(lambda p: lg.vmap(lambda q: p * q)(b[0]))(a[:, 0])
        return mapped({"a": a, "b": (b, b)}, True, shift=a[:, 0]), outer

    a, b = normal(3, 2), normal(2, 3, seed=1)
    expected = {"sum": a.T + b + a[:, 0], "same": b}, np.outer(a[:, 0], b[0])
    assert_close(run(call)(a, b), expected)


def test_anything_array_like_can_be_mapped():
    series = pytest.importorskip("pandas").Series([1.0, 2.0], index=[5, 3])
    assert_close(lg.vmap(np.add)(series, np.ones(2)), np.array([2, 3]))


def test_the_function_runs_once_even_for_an_empty_batch():
    calls = []
    f = lg.vmap(lambda x: calls.append(x.shape) or x @ x)
    assert f(np.ones((50, 2))).shape == (50,)
    assert f(np.ones((0, 2))).shape == (0,)
    assert calls == [(2,), (2,)]


@backends
def test_per_example_gradients_keep_the_layout(run):
    p, xs = lg.ComponentArray(w=normal(2), b=0.5), normal(4, 2, seed=1)
    grads = run(lg.vmap(lg.grad(lambda p, x: (p.w @ x + p.b) ** 2), (None, 0)))(p, xs)
    residuals = 2 * (xs @ p.w + p.b)
    assert_close((grads.w, grads.b), (residuals[:, None] * xs, residuals))


@backends
@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_jacobians_match_finite_differences(mode, run):
    cases = [
        (lambda x: np.sin(x @ x.T), normal(3, 2)),
        (lambda x: np.cumprod(x, axis=1)[:, -1], normal(2, 4)),
        (lambda x: x * np.arange(3.0) ** 2 * x, np.array(0.7)),
        (lambda x: np.sum(x**3), normal(3)),
        (lambda x: np.ones(2), normal(3)),
    ]
    got = run(
        lambda xs: [lg.jacobian(f, mode=mode)(x) for (f, _), x in zip(cases, xs, strict=True)]
    )
    assert_close(got([x for _, x in cases]), [finite_jacobian(f, x) for f, x in cases], 1e-7)


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_jacobians_of_trees_and_flat_vectors(mode):
    def f(p, scale):
        return {"y": p.a * p.b * scale, "n": np.argmax(p.a), "p": 2 * p}, "aux"

    p = lg.ComponentArray(a=np.array([1, 2], np.float32), b=3.0)
    got, aux = lg.jacobian(f, (0, 1), mode, has_aux=True)(p, np.float64(2))
    assert aux == "aux"
    expected = {
        "y": (np.array([[6, 0, 2], [0, 6, 4]]), np.array([3, 6])),
        "n": (np.zeros(3), 0),
        "p": (2 * np.eye(3), np.zeros(3)),
    }
    assert_close(got, expected)
    assert [block.dtype for block in got["y"]] == [np.float32, np.float64]
    assert lg.jacobian(np.sin, mode=mode)(np.ones(0)).shape == (0, 0)


@backends
def test_hessians_and_their_products(run):
    def rosenbrock(p):
        return 100 * (p.y - p.x**2) ** 2 + (1 - p.x) ** 2

    def both(p, v):
        return lg.hessian(rosenbrock)(p), lg.hvp(rosenbrock, p, v), lg.hvp(rosenbrock, p, p)

    p, v = lg.ComponentArray(x=2.0, y=3.0), np.array([1.0, -1.0])
    expected = np.array([[1200 * 4 - 400 * 3 + 2, -800], [-800, 200]])
    matrix, by_vector, by_tree = run(both)(p, v)
    assert by_vector.axes == p.axes
    assert_close(
        (matrix, by_vector.data, by_tree.data), (expected, expected @ v, expected @ p.data)
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lg.vmap(lambda x: x if x > 0 else -x)(np.ones(2)), lg.TraceError, "np.where"),
        (lambda: lg.vmap(np.add)(np.ones(2), np.ones(3)), ValueError, "2 for argument 0, 3 for"),
        (lambda: lg.vmap(np.add)(np.ones(2), 1.0), ValueError, "argument 1.*no axis 0"),
        (lambda: lg.vmap(np.add, (0,))(np.ones(2), np.ones(2)), TypeError, "in_axes"),
        (lambda: lg.vmap(np.sin, "a")(np.ones(2)), TypeError, "in_axes"),
        (lambda: lg.vmap(np.sin, None)(np.ones(2)), ValueError, "no argument is mapped"),
        (lambda: lg.vmap(np.sin, 0, None)(np.ones(2)), ValueError, "differs across"),
        (lambda: lg.vmap(np.sin, 0, 1)(np.ones(2)), ValueError, "out_axes"),
        (lambda: lg.jacobian(np.sin, mode="sideways"), ValueError, "sideways"),
        (lambda: lg.hessian(np.sum)(np.arange(3)), TypeError, "lg.hessian.*int64"),
        (lambda: lg.hvp(np.sum, np.ones(2), np.ones(3)), ValueError, "lg.hvp"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, lg.LumigradError)
