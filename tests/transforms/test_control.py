import numpy as np
import pytest

import lumigrad as lg
from lumigrad import ops
from tests.inputs import normal
from tests.transforms.helpers import (
    assert_close,
    backends,
    compiled,
    count,
    finite_jacobian,
    python_cond,
    python_scan,
    python_while,
    recorded,
)


def recurrent(x, scan, cond, loop):
    weights = np.outer(x, np.cos(x))

    def step(carry, row):
        h = np.tanh(np.exp(weights) @ carry["h"] * 0.3 + row)
        return {"h": h, "n": carry["n"] + 1}, h * carry["n"]

    carry, ys = scan(step, {"h": x, "n": 0}, np.outer(np.arange(4.0), x))
    return np.sum(ys) + carry["h"][0]


def late_dependence(x, scan, cond, loop):
    """The derivative takes two steps to reach the first carry."""
    carry, ys = scan(
        lambda c, r: ((c[1], c[2], c[2] * x[0] + r), c[0] ** 2), (0.0, 0.0, 1.0), x, reverse=True
    )
    return carry[0] + np.sum(ys * np.arange(3))


def nested_scans(x, scan, cond, loop):
    def outer(c, a):
        c, ys = scan(lambda d, b: (np.sin(d * a + b), d), c, x)
        return c, ys

    return np.sum(scan(outer, x[0], x)[1] ** 2)


def indexed_writes(x, scan, cond, loop):
    def step(u, i):
        u[i % 3] = np.sin(u[(i + 1) % 3]) * x[(2 * i) % 3]
        return u, u[0]

    u, firsts = scan(step, x.copy(), np.arange(5))
    return u @ u + np.sum(firsts)


def branches(x, scan, cond, loop):
    def step(c, a):
        c = cond(a > 0, lambda c: c * np.sqrt(a) + x[1], lambda c: np.cos(c) * np.log(-a), c)
        return c, c

    return np.sum(scan(step, 1.0, x)[1])


def branch_with_constant_side(x, scan, cond, loop):
    a, b = cond(x[0] > 0, lambda: (np.exp(x), 1.0), lambda: (np.ones(3), x[1] ** 3))
    return np.sum(a) * b


def data_dependent_loop(x, scan, cond, loop):
    def body(state):
        return state[0] * (1.3 + 0.1 * np.sin(state[0] * x[1])), state[1] + state[0] * x[2]

    value, total = loop(lambda state: state[0] < 3, body, (x[0] ** 2 + 0.2, 0.0), 40)
    return value * total


def loop_in_branch_in_scan(x, scan, cond, loop):
    def grow(c):
        return loop(lambda s: s < 2, lambda s: s * 1.5 + x[0] ** 2, c, 20)

    return np.sum(scan(lambda c, a: (cond(a > 0, grow, np.cos, c**2 + 0.1),) * 2, x[2], x)[1])


PROGRAMS = [
    recurrent,
    late_dependence,
    nested_scans,
    indexed_writes,
    branches,
    branch_with_constant_side,
    data_dependent_loop,
    loop_in_branch_in_scan,
]
POINTS = np.array([[0.7, -0.4, 0.3], [-0.3, 0.8, -0.6], [1.9, 0.2, 0.5]])


@backends
@pytest.mark.parametrize("program", PROGRAMS)
def test_transformations_of_control_flow_match_python(program, run):
    def f(x):
        return program(x, lg.scan, lg.cond, lg.while_loop)

    def plain(x):
        return program(x, python_scan, python_cond, python_while)

    values = np.array([plain(x) for x in POINTS])
    slopes = np.array([finite_jacobian(plain, x) for x in POINTS])
    direction = np.array([1.0, -2.0, 0.5])
    single = run(lambda x: (lg.value_and_grad(f)(x), lg.jvp(f, (x,), (direction,))[1]))
    for x, value, slope in zip(POINTS, values, slopes, strict=True):
        assert_close(single(x), ((value, slope), slope @ direction), 1e-6)

    def batched(xs):
        total, inside_out = lg.value_and_grad(lambda xs: np.sum(lg.vmap(f)(xs)))(xs)
        return total, inside_out, lg.vmap(lg.grad(f))(xs)

    assert_close(run(batched)(POINTS), (values.sum(), slopes, slopes), 1e-6)


@pytest.mark.parametrize("program", PROGRAMS)
def test_second_derivatives_in_every_nesting(program):
    def f(x):
        return program(x, lg.scan, lg.cond, lg.while_loop)

    # The eager derivative of the Python loops uses none of the control-flow rules.
    plain = lg.hessian(lambda x: program(x, python_scan, python_cond, python_while))
    expected = np.array([plain(x) for x in POINTS[:2]])
    for inner in ("forward", "reverse"):
        for outer in ("forward", "reverse"):
            second = lg.jacobian(lg.jacobian(f, mode=inner), mode=outer)
            assert_close(second(POINTS[0]), expected[0], 1e-9)
            assert_close(lg.vmap(second)(POINTS[:2]), expected, 1e-9)


@backends
def test_python_numbers_in_a_carry_adopt_the_bodys_dtype(run):
    def f(xs):
        def step(carry, x):
            assert carry["mode"] == "sum"
            total = carry["total"] + x if carry["training"] else carry["total"]
            return {**carry, "total": total, "seen": x > 1, "mean": carry["mean"] + 0.5}, None

        start = {"total": 0, "seen": False, "mean": 0, "training": True, "mode": "sum"}
        return lg.scan(step, start, xs)

    carry, ys = run(f)(np.arange(3, dtype=np.float32))
    assert ys is None
    assert type(carry["total"]) is np.float32
    assert carry == {"total": 3, "seen": True, "mean": 1.5, "training": True, "mode": "sum"}


@backends
def test_loops_of_no_steps(run):
    def f(x):
        carry, ys = lg.scan(lambda c, _: (c * 2, c), x, length=0)
        return np.sum(lg.while_loop(lambda c: False, lambda c: c * 2, carry, 0)), ys

    assert_close(run(lg.grad(f, has_aux=True))(np.ones(2)), (np.ones(2), np.zeros((0, 2))))


@backends
def test_only_the_branch_taken_can_fail(run):
    def f(table, i):
        return lg.cond(i < 3, lambda: np.log(table[i]), lambda: np.sum(table))

    def both(table, indices):
        total = lg.grad(lambda t: np.sum(lg.vmap(f, (None, 0))(t, indices)))(table)
        return f(table, indices[0]), total

    table = np.array([0.0, 2.0, 4.0])
    function = run(both)
    assert_close(function(table, np.array([7, 1, 9])), (6, np.array([2, 2.5, 2])))
    assert_close(function(table, np.array([7, 7, 9])), (6, np.array([3, 3, 3])))
    with pytest.raises(IndexError, match="-4"):
        function(table, np.array([7, -4, 9]))
    assert lg.cond(False, lambda x: ops.gather(table, 5) / x, lambda x: x, 0.0) == 0


@backends
def test_running_out_of_steps_raises_and_exactly_enough_does_not(run):
    def steps(limit):
        return lg.while_loop(lambda n: n < limit, lambda n: n + 1, 0, max_steps=5)

    single, batched = run(steps), run(lg.vmap(steps))
    assert single(5) == 5
    assert_close(batched(np.array([0, 5, 2])), np.array([0, 5, 2]))
    for call in (lambda: single(6), lambda: batched(np.array([1, 6, 2]))):
        with pytest.raises(lg.LumigradError, match="max_steps=5"):
            call()


def test_other_branches_and_step_counts_replay_one_recording():
    f = compiled(lg.grad(lambda x: loop_in_branch_in_scan(x, lg.scan, lg.cond, lg.while_loop)))
    results = [tuple(f(x)) for x in POINTS]
    assert len(set(results)) == 3
    assert f.recordings == 1


def test_the_graph_does_not_grow_with_the_length():
    def size(length):
        f = lg.grad(lambda w: lg.scan(lambda c, _: (np.sin(c * w), None), w, length=length)[0])
        return len(list(recorded(f, 0.5).walk()))

    assert size(100) == size(10_000)


def test_reverse_mode_stacks_only_what_changes_and_is_not_at_hand():
    def loss(w, xs):
        def step(h, x):
            h = np.tanh(np.exp(w) @ h + x)
            return h, h

        return np.sum(lg.scan(step, np.ones(4), xs)[1])

    graph = recorded(lg.grad(loss, (0, 1)), normal(4, 4), normal(9, 4))
    forward = next(node for node in graph.nodes if node.primitive.name == "scan")
    # The ys and the incoming state; neither exp(w) nor 1 - h * h.
    assert [v.shape for v in forward.outputs[2:]] == [(9, 4), (9, 4)]


def test_a_step_adds_to_the_gradients_of_its_weights_not_of_the_flat_vector():
    def loss(p):
        return lg.scan(lambda c, _: (np.sin(c @ p.w + p.b), None), np.ones(2), length=9)[0][0]

    p = lg.ComponentArray(w=normal(2, 2), b=np.ones(2), elsewhere=np.ones(1000))
    loops = [node for node in recorded(lg.grad(loss), p).nodes if node.primitive.name == "scan"]
    assert all(v.shape != p.data.shape for node in loops for v in node.inputs)


@backends
def test_a_loop_that_never_runs_adds_no_nan_to_the_gradient(run):
    def f(a):
        return lg.while_loop(lambda s: s > 0, lambda s: s - np.sqrt(a), a, 5)

    assert run(lg.grad(f))(-1.0) == 1


@backends
def test_a_carried_error_estimate_adds_no_nan_to_the_gradient(run):
    def root(a):
        def newton(state):
            better = (state[0] + a / state[0]) / 2
            return better, np.sqrt((better - state[0]) ** 2)

        return lg.while_loop(lambda state: state[1] > 0, newton, (1.0, 1.0), 30)[0]

    def slopes(a):
        mapped = lg.grad(lambda a: np.sum(lg.vmap(root)(a)))(a)
        return lg.grad(root)(a[0]), mapped, lg.grad(lg.grad(root))(a[0]), lg.hessian(root)(a[0])

    assert_close(
        run(slopes)(np.array([4.0, 16.0])), (0.25, np.array([0.25, 0.125]), -1 / 32, -1 / 32)
    )


def test_an_indexed_read_costs_one_element_a_step_in_reverse():
    def loss(x):
        return lg.scan(lambda total, i: (total + x[i] ** 2, None), 0.0, np.arange(50))[0]

    graph = recorded(lg.grad(loss), np.ones(50))
    body = [node for node in graph.nodes if node.primitive.name == "scan"][-1].params["body"]
    assert [n.primitive.name for n in body.nodes if n.outputs and n.outputs[0].shape] == []


def test_forward_mode_keeps_one_loop_and_stores_nothing():
    def f(x):
        return lg.while_loop(lambda s: s < 10, lambda s: s * x, x, 10**12)

    assert count(recorded(lambda x: lg.jvp(f, (x,), (1.0,)), 2.0), "scan") == 1
    assert_close(lg.jvp(f, (2.0,), (1.0,)), (16, 32))


def write_outside(x):
    lg.scan(lambda c, i: (c, x.__setitem__(i, 0.0)), 0.0, np.arange(2))
    return x[0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: lg.scan(lambda c, x: (c if x > 0 else -c, x), 0.0, np.ones(2)),
            TypeError,
            "lg.cond",
        ),
        (lambda: lg.scan(lambda c, x: c + x, 0.0, np.ones(2)), TypeError, r"\(carry, y\)"),
        (
            lambda: lg.scan(lambda c, x: (c + x, x), 0.0, np.ones((2, 3))),
            ValueError,
            r"float64\[3\]",
        ),
        (lambda: lg.scan(lambda c, x: (c + x, x), np.float32(0), np.ones(2)), TypeError, "float32"),
        (lambda: lg.scan(lambda c, x: ((c, c), x), 0.0, np.ones(2)), TypeError, "structure"),
        (lambda: lg.scan(lambda c, x: (c + "a", x), "a", np.ones(2)), TypeError, "Only arrays"),
        (
            lambda: lg.scan(lambda c, x: (c, x), 0.0, (np.ones(2), np.ones(3))),
            ValueError,
            "one length",
        ),
        (lambda: lg.scan(lambda c, x: (c, x), 0.0, np.ones(2), length=3), ValueError, "one length"),
        (lambda: lg.scan(lambda c, x: (c, x), 0.0, [1.0, 2.0]), ValueError, "np.array"),
        (lambda: lg.scan(lambda c, x: (c, x), 0.0), ValueError, "length"),
        (lambda: lg.scan(lambda c, x: (c, x), 0.0, length=2.5), TypeError, "integer"),
        (lambda: lg.cond(np.ones(2) > 0, np.sin, np.cos, 1.0), ValueError, "np.where"),
        (
            lambda: lg.cond(True, lambda: np.ones(2), lambda: np.ones(3)),
            ValueError,
            "both branches",
        ),
        (lambda: lg.cond(True, lambda: np.float32(1), lambda: np.float64(1)), TypeError, "dtype"),
        (lambda: lg.cond(True, lambda: (1.0, 2.0), lambda: 1.0), TypeError, "structure"),
        (lambda: lg.cond(True, lambda: "a", lambda: "b"), TypeError, "'a' and 'b'"),
        (lambda: lg.while_loop(lambda s: None, np.sin, 1.0, 3), TypeError, "boolean"),
        (lambda: lg.while_loop(np.isnan, np.sin, 1.0, -1), ValueError, "max_steps"),
        (
            lambda: lg.scan(lambda c, i: (c, POINTS[i]), 0.0, np.arange(2)),
            lg.TraceError,
            "ops.gather",
        ),
        (lambda: lg.grad(write_outside)(np.ones(2)), TypeError, "outside"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, lg.LumigradError)
