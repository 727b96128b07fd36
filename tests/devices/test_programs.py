"""Compiled functions on a device: guards, errors, writes, captured arrays and control flow."""

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._tape import store
from tests.devices.helpers import CPU, assert_on, floats, is_xla, normal


def test_each_device_has_a_recording_and_results_come_back_where_they_were(device, monkeypatch):
    # Otherwise the run for another device has recorded this function for the CPU already.
    monkeypatch.setattr(store, "shared", store.Store(32))
    function = lg.jit(lambda x, y, scale: (x * scale, y + 1, scale * 2))
    for place in (device, CPU, device):
        first, second, number = function(place(floats(1)), floats(2), 3)
        assert_on(place, first, floats(3))
        assert_on(CPU, second, floats(3))
        assert (number, type(number)) == (6, int)
    assert function.recordings == 2
    assert "other devices" in function.explain()
    assert "outside the device: nothing" in function.explain()


def test_a_failed_guard_changes_nothing_and_comes_before_a_bad_index(device):
    @lg.jit
    def advance(total, table, index):
        total += 1
        if index < len(table):
            total += table[index]

    total, table = device((floats(0), floats(10, 20)))
    for index in (0, 5, 1, 9):
        advance(total, table, device(np.int64(index)))
    assert_on(device, total, floats(34))
    assert advance.recordings == 2


def test_a_bounds_error_inside_a_loop_names_the_first_bad_index(device):
    def walk(total, table, indices):
        total += lg.scan(lambda sum, i: (sum + table[i], None), total[0], indices)[0]

    total, table = device((floats(0), floats(1, 2, 3)))
    compiled = lg.jit(walk)
    compiled(total, table, device(np.array([0, 1, -1])))
    for run in (compiled, walk):
        with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 3"):
            run(total, table, device(np.array([0, 7, 8])))
    assert_on(device, total, floats(6))


def test_writes_reach_overlapping_views_and_host_arguments(device):
    def shift(head, tail, log):
        tail += head
        log[...] = np.sum(head)
        return head[1:]

    def result(run, place):
        x, log = place(floats(1, 2, 3, 4)), floats(0)
        for _ in range(2):
            run(x[:-1], x[1:], log)
        run(x[:2].copy(), x[2:], log)
        return x, place(log)

    assert_on(device, result(lg.jit(shift), device), result(shift, CPU))
    x = device(floats(1, 2, 3))
    lg.jit(lambda x: x[1:])(x)[0] = 9
    assert_on(device, x, floats(1, 9, 3))


def test_captured_device_arrays_are_seen_afresh(device):
    weights = device(floats(1, 2))
    function = lg.jit(lambda x: x @ weights + weights[0], True)
    for _ in range(3):
        assert function(floats(1, 1)) == 4
    assert function.recordings == 1
    weights[0] = 10
    assert function(floats(1, 1)) == 22
    weights = device(floats(0, 0))
    assert function(floats(1, 1)) == 0


def test_a_derivative_cannot_be_stored_in_an_outer_device_array(device):
    outer = device(floats(0))

    def leak(x):
        outer[...] = x
        return x[0]

    with pytest.raises(lg.TraceError, match="would cut the derivative"):
        lg.grad(leak)(device(floats(1)))
    assert_on(device, outer, floats(0))


def test_control_flow_and_its_derivatives(device):
    def loss(x, xs):
        def step(carry, row):
            carry = lg.cond(row[0] > 0, np.sin, np.cos, carry * row)
            return carry, carry.sum()

        carry, sums = lg.scan(step, x, xs)
        grown = lg.while_loop(lambda y: np.sum(y * y) < 50, lambda y: 1.5 * y, carry, 40)
        return np.sum(grown) + np.sum(sums * sums)

    arguments, gradient = (normal(3), normal(5, 3, seed=1)), lg.value_and_grad(loss, (0, 1))
    for run in [lg.jit(gradient, True)] + [gradient] * (not is_xla(device)):
        assert_on(device, run(*device(arguments)), gradient(*arguments), 1e-4)
    with pytest.raises(lg.LumigradError, match="max_steps"):
        lg.while_loop(lambda y: y[0] < 9, lambda y: y + 1, device(floats(0)), 3)


def test_an_ode_and_input_derivatives(device):
    def solve(y, rate):
        return lg.odeint(lambda t, y: -rate * y, y, [0, 1], rtol=1e-5, atol=1e-6)[-1]

    assert_on(device, solve(*device((floats(1), floats(2)))), np.exp(floats(-2)), 1e-4)
    x = normal(4, 2)
    assert_on(device, lg.jit(lambda x: lg.laplacian(np.sin, x))(device(x)), -np.sin(x))


def test_solvers_are_differentiated_in_each_lane(device):
    def square_root(a):
        return lg.root(lambda x: x * x - a, a)

    slopes = lg.vmap(lg.grad(square_root))
    for run in [lg.jit(slopes, True)] + [slopes] * (not is_xla(device)):
        assert_on(device, run(device(floats(1, 4))), floats(0.5, 0.25))


def test_opaque_functions_get_plain_arrays_and_their_errors_come_through(wide_device):
    calls = []

    def root(x):
        assert (type(x), x.dtype) == (np.ndarray, np.float64)
        calls.append(x[0])
        if x[0] < 0:
            raise ArithmeticError("negative")
        return np.sqrt(x)

    opaque = lg.custom_vjp(root, opaque=True)
    opaque.defvjp(lambda x: (root(x), x), lambda x, dy: (dy / (2 * np.sqrt(x)),))
    gradient = lg.jit(lg.grad(lambda x, i: np.sum(opaque(x + x[i]))))
    x = wide_device(np.array([2 + 1e-12]))
    assert_on(wide_device, gradient(x, 0), np.array([(4 + 2e-12) ** -0.5]), 1e-15)
    assert_on(wide_device, opaque(2 * x), np.sqrt([4 + 2e-12]), 1e-15)
    with pytest.raises(ArithmeticError, match="negative"):
        gradient(-x, 0)
    calls.clear()
    with pytest.raises(IndexError):
        gradient(x, 4)
    assert calls == []
    assert "host call to" in gradient.explain()


def test_linear_algebra_raises_as_numpy_does(device):
    singular = device(np.zeros((2, 2), np.float32))
    for function in (np.linalg.inv, np.linalg.cholesky, lambda x: np.linalg.svdvals(x + np.nan)):
        with pytest.raises(np.linalg.LinAlgError):
            lg.jit(function)(singular)
    x = np.float32([[1, 2], [2, 4]])
    assert_on(device, lg.jit(lg.grad(np.linalg.det))(device(x)), np.float32([[4, -2], [-2, 1]]))


def test_in_place_differentiation(device):
    def kernel(y, x, a):
        y[:] = a * x**2

    y, dy, x, dx = device((floats(0, 0), floats(1, 1), floats(1, 2), floats(1, 0)))
    _, (da,) = lg.autodiff(kernel, lg.Duplicated(y, dy), lg.Duplicated(x, dx), lg.Active(2.0))
    assert_on(device, [y, dy, dx], [floats(2, 8), floats(0, 0), floats(5, 8)])
    assert da == 5
