"""Small graphs at the corners of lowering, each of which was or could be compiled wrongly."""

import numpy as np
import pytest

from lumigrad import _primitives as P
from lumigrad._control.loop import ScanOptions, scan_values
from lumigrad._core import compile_graph

from .harness import check_function, graph_of, ramp


def flat_transpose(x):
    """A reshape that strides cannot express."""
    return P.reshape(P.transpose(x, (1, 0)), (x.shape[0] * x.shape[1],))


def test_a_copied_reshape_is_not_updated_in_place_while_it_is_needed():
    def function(x, part):
        flat = flat_transpose(x)
        return [P.subtract(P.update_region(flat, part, [range(2)]), flat)]

    check_function(function, ramp(3, 4), np.full(2, 9.0))


def test_a_copied_reshape_outlives_the_loop_that_carries_it():
    def function(x):
        flat = flat_transpose(x)
        _, (final,), _ = scan_values(lambda c, _: [P.add(c[0], 1)], [flat], [], ScanOptions(3))
        return [P.subtract(final, flat)]

    check_function(function, ramp(3, 4))


def test_a_hoisted_reshape_is_not_updated_in_place_by_each_step():
    def function(x, rows, places):
        def step(_, row):
            return [P.negative(P.scatter("add", flat_transpose(x), row[0], [row[1]]))]

        return scan_values(step, [], [rows, places], ScanOptions(3)).ys

    check_function(function, ramp(3, 4), ramp(3, 2), np.arange(6).reshape(3, 2))


def test_a_loops_constant_is_not_overwritten_when_it_shares_a_buffer_with_the_carry():
    def function(x, start, places):
        table = P.negative(x)

        def step(carry, row):
            changed = P.scatter("add", table, P.reduce_sum(carry[0], [0]), row)
            return [P.add(changed, 1)]

        _, (final,), _ = scan_values(step, [start], [places], ScanOptions(3))
        return [P.concatenate([table, final], 0)]

    check_function(function, ramp(4), ramp(4) + 1, np.arange(3))


@pytest.mark.parametrize("fill", [2.0, np.inf])
def test_a_product_summed_along_an_axis_that_its_factors_repeat(fill):
    def function(a, b, c):
        left = P.broadcast(a, (1, 3), [1])
        return [P.contract(left, right, "ik", "k", "i") for right in (P.broadcast(b, (3,), [0]), c)]

    check_function(function, np.array([fill]), 3.0, np.ones(3))


@pytest.mark.parametrize("dtype", [">f8", ">i4"])
def test_a_result_in_the_other_byte_order(dtype):
    def function(x):
        swapped = P.cast(x, dtype)
        return [swapped, P.concatenate([swapped, P.flip(swapped, [0])], 0)]

    check_function(function, ramp(5))


@pytest.mark.parametrize(
    ("left", "right"), [("ki", "kj"), ("ik", "jk"), ("aik", "akj"), ("aki", "kaj"), ("ik", "ik")]
)
def test_a_float32_sum_of_a_million_terms_keeps_its_accuracy(left, right):
    sizes = {"i": 4, "j": 3, **({"a": 10007, "k": 101} if "a" in left else {"k": 1_000_003})}
    x = np.full([sizes[label] for label in left], 0.1, np.float32)
    y = np.ones([sizes[label] for label in right], np.float32)
    result = "ij" if "j" in right else "i"
    graph = graph_of(lambda x, y: [P.contract(x, y, left, right, result)], x, y)
    np.testing.assert_allclose(compile_graph(graph)([x, y])[0], x.size / 40, rtol=1e-4)


def time_is_the_batch_of_a_result(h, xs):
    _, (end,), (ys,) = scan_values(
        lambda c, x: [P.negative(c[0]), P.negative(x[0])], [h], [xs], ScanOptions(64)
    )
    return [P.reduce_sum(P.multiply(P.add(end, ys), h), [1])]


def time_is_the_batch_of_an_inner_loop(h, _):
    def outer(carry, _):
        def inner(own, row):
            return [P.add(own[0], P.broadcast(row[0], h.shape, [0]))]

        return scan_values(inner, carry, [P.negative(carry[0])], ScanOptions(64)).carry

    return [P.reduce_sum(P.multiply(scan_values(outer, [h], [], ScanOptions(2)).carry[0], h), [1])]


@pytest.mark.parametrize(
    "function", [time_is_the_batch_of_a_result, time_is_the_batch_of_an_inner_loop]
)
def test_a_loop_over_the_rows_of_a_batch_is_not_cut_into_blocks(function):
    check_function(function, ramp(64, 5), ramp(64, 5) + 1, split_early=True)
