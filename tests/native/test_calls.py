"""What a native executable promises about its arguments, its updates and its failures."""

import pickle

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import _primitives as P
from lumigrad._control.branch import cond_values
from lumigrad._control.loop import ScanOptions, scan_values
from lumigrad._core import InputMismatch, compile_graph, type_of
from lumigrad._primitives.host import host_call

from .harness import Planted, check_function, graph_of, ramp

TOO_BIG = P.Failure(Planted, "{} is too big")


def native(function, *inputs, updates=None):
    return compile_graph(graph_of(function, *inputs), "native", updates)


def total(x):
    return P.reduce_sum(x, range(len(x.shape)))


def require_below(x, limit):
    P.check(P.less(total(x), limit), TOO_BIG, total(x))


UPDATES = {
    "swap": lambda a, b: [b, a],
    "swap of results": lambda a, b: [P.add(b, 1), P.multiply(a, 2)],
    "one result twice": lambda a, b: [P.add(a, b)] * 2,
    "unchanged": lambda a, b: [a, a, b],
    "own transpose": lambda a, b: [P.transpose(a, (1, 0)), P.add(b, P.transpose(b, (1, 0)))],
    "own reverse": lambda a, b: [P.add(P.flip(a, [0]), 1), P.flip(b, [1])],
    "own product": lambda a, b: [P.contract(a, P.sign(b), "ik", "kj", "ij"), P.sign(a)],
    "own row": lambda a, b: [P.add(a, P.broadcast(P.gather(a, [np.int64(0)]), a.shape, [0])), b],
    "own shift": lambda a, b: [
        P.update_region(a, P.take_range(a, 1, 0, 36), P.along(a.shape, 1, range(1, 37))),
        P.cumulative("add", b, 0),
    ],
    "read afterwards": lambda a, b: [new := P.add(a, 1), b, P.contract(new, a, "ik", "kj", "ij")],
    "constants": lambda a, b: [ramp(37, 37), np.zeros((37, 37)), a, P.flip(b, [0])],
}


@pytest.mark.parametrize("name", UPDATES)
def test_updates_are_made_all_at_once(name):
    check_function(UPDATES[name], ramp(37, 37), ramp(37, 37) % 3, updates={0: 0, 1: 1}, repeat=3)


def failing_late(x):
    new = P.add(x, 1)
    require_below(new, 100)
    return [new]


def failing_after_a_scatter(x):
    new = P.scatter("add", x, np.full(2, 20.0), [np.arange(2)])
    require_below(new, 100)
    return [new]


def failing_in_a_loop(x):
    def step(carry, _):
        require_below(carry[0], 100)
        return [P.add(carry[0], 0.25)]

    return scan_values(step, [x], [], ScanOptions(4)).carry


def failing_in_a_branch(x):
    return cond_values(P.less(total(x), 1e9), lambda: failing_late(x), lambda: [x])


def failing_on_the_host(x):
    def function(array):
        if array.sum() >= 100:
            raise Planted("on the host")
        return []

    host_call(function, [new := P.add(x, 1)], [], "function")
    return [new]


@pytest.mark.parametrize(
    "function",
    [
        failing_late,
        failing_after_a_scatter,
        failing_in_a_loop,
        failing_in_a_branch,
        failing_on_the_host,
    ],
)
def test_a_failure_keeps_the_earlier_repeats_and_nothing_of_its_own(function):
    x = np.zeros(40)
    executable = check_function(function, x, updates={0: 0}, repeat=5)
    with pytest.raises(Planted):
        executable([x], 5)
    assert x.sum() == 80


def test_a_host_call_in_a_loop_sees_each_row_and_may_call_the_same_executable():
    seen = []

    def on_host(row):
        seen.append(row)
        return [row + executable([np.zeros((3, 2))])[0].sum()] if row.any() else [row + 1]

    def function(rows):
        def step(_, row):
            return host_call(on_host, row, [type_of(row[0])], "on_host")

        return scan_values(step, [], [rows], ScanOptions(3, reverse=True)).ys

    rows = np.arange(1.0, 7).reshape(3, 2)
    executable = native(function, rows)
    np.testing.assert_array_equal(executable([rows])[0], rows + 6)
    np.testing.assert_array_equal(seen[::4], rows[::-1])


class Subclass(np.ndarray):
    pass


def unaligned(x):
    result = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1)
    result[...] = x
    return result


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "spaced": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "unaligned": unaligned,
    "subclass": lambda x: x.copy().view(Subclass),
    "unpickled": lambda x: pickle.loads(pickle.dumps(x)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arguments_may_lie_anyhow_in_memory(layout):
    x = ramp(5, 7)
    executable = native(lambda a, b: [P.add(a, b), P.multiply(a, b)], x, x, updates={0: 0})
    a, b = LAYOUTS[layout](x), LAYOUTS[layout](x + 1)
    (product,) = executable([a, b])
    np.testing.assert_array_equal(product, x * (x + 1))
    np.testing.assert_array_equal(a, 2 * x + 1)
    np.testing.assert_array_equal(b, x + 1)


WRONG = [ramp(3, 2), ramp(6), ramp(2, 3, 1), ramp(2, 3).astype(int), ramp(2, 3).astype(">f8")]


@pytest.mark.parametrize("wrong", [*WRONG, ramp(2, 3).tolist(), None, 1.0], ids=range(8))
def test_an_argument_of_another_type_is_refused_before_anything_runs(wrong):
    x = ramp(2, 3)
    executable = native(lambda a, b: [P.add(a, b)], x, x, updates={0: 0})
    for inputs in ([x, wrong], [x], [x, x.copy(), wrong]):
        with pytest.raises(InputMismatch):
            executable(inputs)
    np.testing.assert_array_equal(x, ramp(2, 3))


def test_a_read_only_argument_is_not_updated():
    x = ramp(4)
    executable = native(lambda a: [P.add(a, 1)], x, updates={0: 0})
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        executable([x])
    np.testing.assert_array_equal(x, ramp(4))


@pytest.mark.parametrize("executor", ["native", "numpy"])
def test_results_are_fresh_even_if_they_are_inputs_constants_or_each_other(executor):
    x, constant = ramp(4), ramp(4) + 1
    graph = graph_of(lambda a: [a, a, constant, P.flip(a, [0]), *[P.add(a, 1)] * 2], x)
    executable = compile_graph(graph, executor)
    arrays = [x, constant, *executable([x]), *executable([x])]
    for i, array in enumerate(arrays):
        assert not any(np.shares_memory(array, other) for other in arrays[:i])


@pytest.mark.parametrize("dtype", [">f8", ">f4", ">i4", "f2", "c8", "c16", "g", "q", "Q"])
def test_unusual_dtypes_give_numpys_results_under_jit(dtype):
    table = (ramp(3, 4) + 5).astype(dtype)

    def function(x):
        return [x[::-1].T.copy(), x + table, np.concatenate([x, table]), x.sum(0), x[[2, 0]] * 2]

    x = (ramp(3, 4) % 4).astype(dtype)
    compiled = lg.jit(function)
    for _ in range(2):
        for result, expected in zip(compiled(x), function(x), strict=True):
            np.testing.assert_array_equal(result, expected)


def test_infinities_and_nans_stay_in_their_own_rows():
    def function(x, w):
        product = P.contract(x, w, "ik", "jk", "ij")
        return [
            product,
            P.contract(x, x, "ik", "jk", "ij"),
            P.reduce_max(x, [1]),
            P.reduce_sum(x, [0]),
        ]

    x = np.abs(ramp(19, 21)) + 1
    x[3, 20], x[18, 0], x[7, 7] = np.inf, np.nan, -np.inf
    check_function(function, x, np.abs(ramp(3, 21)) + 1)


def test_an_impossible_arena_is_a_memory_error_and_other_shapes_still_work():
    @lg.jit
    def function(x):
        return np.cumsum(np.cumsum(x[:, None] * x, 0), 1)[-1, -1]

    def on_values(x):
        square = P.contract(x, x, "i", "j", "ij")
        return [total(P.cumulative("add", square, 0))]

    huge = np.zeros(1 << 20)
    executable = native(on_values, huge)
    for _ in range(2):
        with pytest.raises(MemoryError, match="GiB") as caught:
            executable([huge])
        assert isinstance(caught.value, lg.LumigradError)
    with pytest.raises(MemoryError):
        function(huge)
    assert function(np.ones(5)) == 25
