import numpy as np
import pytest

import lumigrad as lg
from lumigrad import Active, BatchDuplicated, Const, Duplicated
from tests.inputs import normal
from tests.transforms.helpers import assert_close, backends, finite_jacobian


def arrays(*rows):
    return [np.array(row, float) for row in rows]


def overwrite(y, x, a):
    y[:] = a * x**2


def accumulate(y, x, a):
    y += a * x**2


@backends
@pytest.mark.parametrize(
    ("kernel", "y_after", "dy_after"), [(overwrite, [2, 8], [0, 0]), (accumulate, [7, 13], [1, 3])]
)
def test_reverse_mode(kernel, y_after, dy_after, run):
    f = run(
        lambda y, dy, x, dx, a: lg.autodiff(kernel, Duplicated(y, dy), Duplicated(x, dx), Active(a))
    )
    for _ in range(2):
        buffers = arrays([5, 5], [1, 3], [1, 2], [10, 10])
        assert_close(f(*buffers, 2.0), (None, (13,)))
        assert_close(buffers, arrays(y_after, dy_after, [1, 2], [14, 34]))


@backends
def test_forward_mode(run):
    def kernel(y, x, a):
        overwrite(y, x, a)
        return y[0] + y[1]

    def f(y, dy, x, dx):
        return lg.autodiff(
            kernel, Duplicated(y, dy), Duplicated(x, dx), Duplicated(2.0, 1.0), mode="forward"
        )

    buffers = arrays([5, 5], [np.nan, 9], [1, 2], [1, 0])
    assert_close(run(f)(*buffers), (10, 9))
    assert_close(buffers, arrays([2, 8], [5, 4], [1, 2], [1, 0]))


@backends
def test_trees_scratch_space_and_aux(run):
    def kernel(p, scratch, scales, label):
        scratch[:] = p.w * scales["a"]
        return np.sum(scratch**2) + p.b * scales["b"], {"label": label, "top": scratch.max()}

    def f(p, dp, scratch):
        scales = Active({"a": 2.0, "b": np.float32(3)})
        return lg.autodiff(
            kernel, Duplicated(p, dp), Const(scratch), scales, Const("x"), has_aux=True
        )

    p, scratch = lg.ComponentArray(w=np.array([1.0, 2.0]), b=5.0), np.zeros(2)
    dp = p.with_data(np.ones(3))
    (value, aux), derivatives = run(f)(p, dp, scratch)
    assert aux == {"label": "x", "top": 4}
    assert_close((value, derivatives), (35, ({"a": 20, "b": 5},)))
    assert_close([dp.data, scratch], arrays([9, 17, 4], [2, 4]))


@backends
def test_split_mode_seeds_late_and_survives_overwritten_inputs(run):
    def f(y, dy, x, dx):
        _, reverse = lg.autodiff_split(overwrite, Duplicated(y, dy), Duplicated(x, dx), Active(2.0))
        x[:] = -1
        dy[:] = y
        first = reverse()
        dy[:] = 1
        return first, reverse()

    buffers = arrays([0, 0], [7, 7], [1, 2], [0, 0])
    assert_close(run(f)(*buffers), ((34,), (5,)))
    assert_close(buffers, arrays([2, 8], [0, 0], [-1, -1], [12, 72]))


@backends
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_several_seeds_in_one_pass(mode, run):
    calls = []

    def kernel(y, x, a):
        calls.append(mode)
        y[:] = a * x * x[0]

    def f(y, dys, x, dxs):
        a = Active(2.0) if mode == "reverse" else Const(2.0)
        return lg.autodiff(kernel, BatchDuplicated(y, dys), BatchDuplicated(x, dxs), a, mode=mode)

    y, x = arrays([0, 0], [3, 5])
    jacobian = np.array([[12, 0], [10, 6]])
    if mode == "forward":
        dys, dxs = tuple(np.zeros(2) for _ in range(2)), np.eye(2)
        assert run(f)(y, dys, x, dxs) == (None, (None, None))
        assert_close((np.array(dys), dxs), (jacobian.T, np.eye(2)))
    else:
        dys, dxs = np.eye(2), [np.zeros(2), np.zeros(2)]
        assert_close(run(f)(y, dys, x, dxs), (None, ((9, 15),)))
        assert_close((np.array(dxs), dys), (jacobian, np.zeros((2, 2))))
    assert y.tolist() == [18, 30]
    assert len(calls) == 1


VIEWS = {
    "same": lambda u: (u, u),
    "shifted": lambda u: (u[1:], u[:-1]),
    "reversed": lambda u: (u[::-1], u),
    "interleaved": lambda u: (u[::2], u[1::2]),
    "transposed": lambda u: (u[:4].reshape(2, 2).T, u[2:].reshape(2, 2)),
}


def sweep(a, b):
    a[0] *= b[1]
    b += np.sin(a)
    return np.sum(a * b)


@backends
@pytest.mark.parametrize("name", VIEWS)
def test_overlapping_arguments_behave_as_in_numpy(name, run):
    def f(a, da, b, db, mode):
        return lg.autodiff(sweep, Duplicated(a, da), Duplicated(b, db), mode=mode)

    def pure(u):
        u = u.copy()
        value = sweep(*VIEWS[name](u))
        return np.append(u, value)

    start, seed = normal(6), normal(6, seed=1)
    after, jacobian = pure(start), finite_jacobian(pure, start)
    expected = {"reverse": np.append(seed, 1) @ jacobian, "forward": (jacobian @ seed)[:6]}
    for mode, shadow in expected.items():
        u, du = start.copy(), seed.copy()
        (a, b), (da, db) = VIEWS[name](u), VIEWS[name](du)
        value, _ = run(f)(a, da, b, db, mode)
        assert_close((value, u, du), (after[6], after[:6], shadow), 1e-7)


@pytest.mark.parametrize("view", [np.transpose, lambda u: u[:, :2], lambda u: u[::-1, ::-2]])
def test_a_reshape_of_a_strided_argument_is_a_view_only_where_numpys_is(view):
    def kernel(y):
        y.reshape(-1)[0] = 1
        y.T.reshape(-1)[1] = 2
        y[1, 1] = 3

    ours, plain = np.zeros((2, 3)), np.zeros((2, 3))
    lg.autodiff(kernel, Const(view(ours)))
    kernel(view(plain))
    assert_close(ours, plain)


def test_active_arguments_are_variables_of_their_own():
    x = np.array([1.0, 2.0])
    assert_close(
        lg.autodiff(lambda a, b: a @ (2 * b**2), Active(x), Active(x))[1], (2 * x**2, 4 * x**2)
    )


def test_a_returned_output_array_is_seeded_by_its_shadow_alone():
    y, dy, x, dx = arrays([0, 0], [1, 2], [3, 4], [0, 0])
    value, _ = lg.autodiff(lambda y, x: np.square(x, out=y), Duplicated(y, dy), Duplicated(x, dx))
    assert_close([value, dx], arrays([9, 16], [6, 16]))
    assert not np.shares_memory(value, y)


@backends
def test_autodiff_nests_in_grad_and_vmap(run):
    def slope(x):
        dx, y = np.zeros_like(x), np.zeros_like(x)
        lg.autodiff(overwrite, Duplicated(y, np.ones_like(x)), Duplicated(x, dx), Const(x[0]))
        return np.sum(dx)

    x = np.array([[1.0, 2.0], [3.0, 5.0]])
    assert_close(run(lg.vmap(lg.grad(slope)))(x), np.array([[8, 2], [22, 6]]))


def failing(y, x):
    y[:] = 1
    return x[7]


def copy(y, x):
    y[:] = x


BAD_CALLS = {
    "shadow of float64": lambda y, dy, x, dx: (copy, Duplicated(y, dy), Duplicated(x, dx[:1])),
    "got float32": lambda y, dy, x, dx: (copy, Duplicated(y, dy), Duplicated(x, dx.astype("f4"))),
    "overlaps an array": lambda y, dy, x, dx: (copy, Duplicated(y, dy), Duplicated(x, x[::-1])),
    "passed as a value": lambda y, dy, x, dx: (copy, Duplicated(y, dy), Const(dy)),
    "another shadow": lambda y, dy, x, dx: (copy, Duplicated(y, dy), Duplicated(x, dy)),
    "shadow is read-only": lambda y, dy, x, dx: (
        copy,
        Duplicated(y, dy),
        Duplicated(x, np.broadcast_to(dx[0], 2)),
    ),
    "destination is read-only": lambda y, dy, x, dx: (
        copy,
        Const(np.broadcast_to(y[0], 2)),
        Const(x),
    ),
    "structure": lambda y, dy, x, dx: (copy, Duplicated(y, dy), Duplicated({"a": x}, {"b": dx})),
    "lg.Active for a number": lambda y, dy, x, dx: (copy, Duplicated(y, dy), Duplicated(1.0, 0.0)),
    "int64": lambda y, dy, x, dx: (copy, Duplicated(y, dy), Active(1)),
    "Wrap it": lambda y, dy, x, dx: (copy, Duplicated(y, dy), x),
    "same number": lambda y, dy, x, dx: (
        copy,
        BatchDuplicated(y, [dy]),
        BatchDuplicated(x, [dx, dx + 1]),
    ),
    "one scalar or nothing": lambda y, dy, x, dx: (np.add, Duplicated(y, dy), Duplicated(x, dx)),
    "out of bounds": lambda y, dy, x, dx: (failing, Duplicated(y, dy), Duplicated(x, dx)),
    "shares memory": lambda y, dy, x, dx: (copy, Active(y), Const(y[::-1])),
}


@backends
@pytest.mark.parametrize("message", BAD_CALLS)
def test_an_error_leaves_everything_as_it_was(message, run):
    buffers = arrays([5, 5], [1, 3], [1, 2], [10, 10])
    with pytest.raises(lg.LumigradError, match=message):
        run(lambda *buffers: lg.autodiff(*BAD_CALLS[message](*buffers)))(*buffers)
    assert_close(buffers, arrays([5, 5], [1, 3], [1, 2], [10, 10]))


def test_forward_mode_refuses_what_has_no_single_tangent():
    x, first, second = arrays([1, 2], [1, 0], [0, 1])
    with pytest.raises(ValueError, match="same way"):
        lg.autodiff(np.dot, Duplicated(x, first), Duplicated(x, second), mode="forward")
    with pytest.raises(TypeError, match="Active"):
        lg.autodiff(np.sin, Active(1.0), mode="forward")
    with pytest.raises(ValueError, match="mode"):
        lg.autodiff(np.sin, Active(1.0), mode="backward")


@backends
def test_a_single_shadow_beside_batched_ones(run):
    def kernel(y, total, x, w):
        y[:] = w * x
        total += x

    def f(kinds, mode, values, shadows):
        wrappers = [Duplicated if kind == "D" else BatchDuplicated for kind in kinds]
        lg.autodiff(
            kernel, *[w(v, s) for w, v, s in zip(wrappers, values, shadows, strict=True)], mode=mode
        )

    def check(kinds, mode, shadows, expected):
        shadows = arrays(*shadows)
        run(f)(kinds, mode, arrays([0], [0], [2], [3]), shadows)
        assert [shadow.tolist() for shadow in shadows] == expected

    # An input's single shadow gathers every lane.
    given = [[[1], [10]], [[0], [5]], [[1], [1]], [1]]
    check("BBBD", "reverse", given, [[[0], [0]], [[0], [5]], [[4], [36]], [23]])
    # An output's single shadow seeds every lane, and counts once for the other single shadows.
    check("DDBD", "reverse", [[1], [5], [[0], [1]], [1]], [[0], [5], [[8], [9]], [3]])
    given = [[[0], [0]], [0], [[1], [10]], [1]]
    check("BDBD", "forward", given, [[[5], [32]], [11], [[1], [10]], [1]])
