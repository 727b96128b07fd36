import numpy as np
import pytest

import lumigrad as lg
from lumigrad import nn, ops
from tests.inputs import normal
from tests.transforms.helpers import assert_close, backends, count, finite_jacobian, recorded

X = normal(4, 2)
W = normal(2, 3, seed=1)


@backends
def test_closed_forms(run):
    def f(x):
        return np.stack([np.sin(x[:, 0]) * np.exp(2 * x[:, 1]), x[:, 1] ** 2], axis=1)

    def everything(x):
        orders = [(), 0, -1, (1, 1), (1, 0), (0, 0, 0, 0, 1)]
        sums = lg.laplacian(f, x), lg.laplacian(f, x, wrt=0)
        return [lg.derivative(f, x, wrt) for wrt in orders], lg.batched_jacobian(f, x), sums

    s, c = np.sin(X[:, 0]) * np.exp(2 * X[:, 1]), np.cos(X[:, 0]) * np.exp(2 * X[:, 1])

    def columns(first, second):
        return np.stack([first, second + 0 * s], 1)

    by_0, by_1 = columns(c, 0), columns(2 * s, 2 * X[:, 1])
    derivatives = [f(X), by_0, by_1, columns(4 * s, 2), columns(2 * c, 0), columns(2 * s, 0)]
    expected = derivatives, np.stack([by_0, by_1], -1), (columns(3 * s, 2), columns(-s, 0))
    assert_close(run(everything)(X), expected)


@backends
def test_many_columns_go_in_one_batched_pass(run):
    x, w = normal(3, 6).astype(np.float32), normal(6, 2, seed=1).astype(np.float32)

    def both(x, w):
        def f(x):
            return np.sin(x @ w)

        return lg.batched_jacobian(f, x), lg.laplacian(f, x, wrt=(0, 2, 3, 5))

    got = run(both)(x, w)
    expected = np.cos(x @ w)[:, :, None] * w.T, -np.sin(x @ w) * np.sum(w[[0, 2, 3, 5]] ** 2, 0)
    assert_close(got, expected, 1e-5)
    assert got[0].dtype == got[1].dtype == np.float32


@backends
def test_the_parameter_gradient_through_a_fourth_derivative(run):
    def loss(w):
        return np.sum(lg.derivative(lambda x: np.sin(x @ w), X, (0, 0, 1, 1)) ** 2)

    def closed_form(w):
        return np.sum((np.sin(X @ w) * w[0] ** 2 * w[1] ** 2) ** 2)

    assert_close(
        run(lg.value_and_grad(loss))(W), (closed_form(W), finite_jacobian(closed_form, W)), 1e-7
    )


def test_a_residual_costs_four_streams_of_products():
    def residual(weights, x):
        def u(x):
            return np.tanh(np.tanh(x @ weights[0]) @ weights[1]) @ weights[2]

        u_t, u_x, u_xx = (lg.derivative(u, x, wrt) for wrt in (0, 1, (1, 1)))
        return np.sum((u_t + u(x) * u_x - u_xx) ** 2)

    weights = [normal(2, 5), normal(5, 5), normal(5, 1)]
    # The first layer is linear, so it has no second derivative.
    assert count(recorded(residual, weights, X), "contract") == 4 * 3 - 1
    # Backward, a product costs two, but one in the first layer, whose input needs no gradient.
    assert count(recorded(lg.grad(residual), weights, X), "contract") == 11 + 2 * 8 + 3


def softened(x):
    f = lg.custom_jvp(np.tanh)
    f.defjvp(lambda p, t: (f(*p), t[0] / np.cosh(p[0]) ** 2))
    return f(x)


def assigned(x):
    y = np.zeros_like(x)
    y[:, 0] = x[:, 1] ** 2
    y[np.arange(4), np.argmax(x, axis=1)] += x[:, 0]
    return y


ROW_WISE = {
    "layer norm": lambda x: ops.layer_norm(np.tanh(x @ W), (3,)),
    "softmax": lambda x: ops.softmax(x @ W),
    "reshapes": lambda x: np.sin(x.reshape(-1, 1) * np.arange(3)).reshape(4, -1),
    "features first": lambda x: np.tanh(W.T @ x.T).T,
    "row constants": lambda x: np.hstack([x * np.arange(4)[:, None], np.ones((4, 1))]),
    "reversed twice": lambda x: np.sin(x[::-1])[::-1],
    "doubled batch": lambda x: np.subtract(*np.split(np.sin(np.concatenate([x, 2 * x])), 2)),
    "python loop": lambda x: np.stack([row * row[0] for row in x]),
    "sorted columns": lambda x: np.cumsum(np.sort(x @ W, axis=1), axis=1),
    "assignment": assigned,
    "unused statistics": lambda x: (x.mean(0), x**2)[1],
    "custom rule": softened,
    "scan in time": lambda x: lg.scan(lambda h, w: (np.sin(h * w), None), x, W.T)[0],
    "scan over rows": lambda x: lg.scan(lambda c, row: (c, row * row[1]), None, x)[1],
    "mapped branch": lg.vmap(lambda r: lg.cond(r[0] > 0, np.sin, np.square, r)),
    "mapped loop": lg.vmap(lambda r: lg.while_loop(lambda s: s @ s < 9, lambda s: 2 * s, r, 20)),
    "mapped gradient": lg.vmap(lg.grad(lambda r: np.sin(r[0] * r[1]))),
    "mapped solve": lg.vmap(lambda r: np.linalg.solve(np.outer(r, r) + np.eye(2), r)),
    "shared solve": lambda x: np.linalg.solve(W @ W.T, x.T).T,
    "convolution": lambda x: ops.max_pool(ops.conv((x @ W)[:, None], W[:, None, :2]), 2)[..., 0],
    "ode": lambda x: lg.odeint(lambda t, y: -y * y[:, :1], x, np.array([0, 0.1]), method="rk4")[-1],
    "constant": lambda x: np.ones((4, 1)),
}


@backends
@pytest.mark.parametrize("name", ROW_WISE)
def test_row_wise_functions_are_accepted(name, run):
    f = ROW_WISE[name]
    expected = np.einsum("nknd->nkd", finite_jacobian(f, X))
    assert_close(run(lambda x: lg.batched_jacobian(f, x))(X), expected, 1e-6)


MIXING = {
    "centred": lambda x: x - x.mean(0),
    "scaled by the maximum": lambda x: x / x.max(),
    "reversed": lambda x: x[::-1],
    "rolled": lambda x: np.roll(x, 1, axis=0),
    "running sum": lambda x: np.cumsum(x, axis=0),
    "first row": lambda x: x * x[0],
    "permuted": lambda x: x[np.array([1, 0, 2, 3])],
    "sorted rows": lambda x: np.sort(x, axis=0),
    "scrambled": lambda x: x.T.reshape(4, 2),
    "attention": lambda x: ops.softmax(x @ x.T) @ x,
    "solve": lambda x: np.linalg.solve(np.eye(4) + 1, x),
    "scatter": lambda x: ops.scatter("add", x, np.array([0, 0, 2, 3]), size=4),
    "convolved rows": lambda x: ops.conv(x.T[None], normal(2, 2, 3), padding=1)[0].T,
    "carried": lambda x: lg.scan(lambda c, row: (c + row, c), np.zeros(2), x)[1],
    "late in a loop": lambda x: lg.scan(lambda c, _: ((c[1], c[1][::-1]), None), (x, x), length=2)[
        0
    ][0],
    "in a branch": lambda x: lg.cond(x[0, 0] > 0, lambda: x - x.mean(), lambda: x),
    "mapped": lambda x: lg.vmap(lambda row: row @ x.T)(x),
}


@backends
@pytest.mark.parametrize("name", MIXING)
def test_mixing_rows_raises(name, run):
    f = MIXING[name]
    for call in (lambda x: lg.derivative(f, x, (0, 1)), lambda x: lg.laplacian(f, x)):
        with pytest.raises(lg.LumigradError, match="mixes rows"):
            run(call)(X)


def test_batch_norm_mixes_rows_only_in_training():
    model = nn.Chain(nn.Dense(2, 3), nn.BatchNorm(3, np.tanh))
    params, state = lg.setup(model, rng=0, dtype=np.float64)
    with pytest.raises(ValueError, match="testmode"):
        lg.derivative(lambda x: model(x, params, state)[0], X, 0)

    def tested(x):
        return model(x, params, lg.testmode(state))[0]

    assert_close(
        lg.derivative(tested, X, 0), np.einsum("nkn->nk", finite_jacobian(tested, X)[..., 0]), 1e-7
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lg.derivative(np.sin, X, 2), IndexError, "2 columns"),
        (lambda: lg.derivative(np.sin, X, 0.5), TypeError, "column number"),
        (lambda: lg.derivative(np.sin, X, None), TypeError, "column number"),
        (lambda: lg.derivative(np.sin, X[:, 0], 0), ValueError, r"\(N, D\)"),
        (lambda: lg.derivative(np.sin, X.astype(int), 0), TypeError, "int64"),
        (lambda: lg.derivative(np.sum, X, 0), ValueError, "one row for each"),
        (lambda: lg.laplacian(np.sin, X, (0, 0)), ValueError, "twice"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, lg.LumigradError)
