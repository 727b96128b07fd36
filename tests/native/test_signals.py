"""Signals reach Python while native code runs. Each case runs in one child process, which says
when a call begins and is then sent a real signal."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._core import compile_graph

from .harness import ramp
from .networks import numpy_graph

FOREVER = 10**15


def spin(x, count):
    def step(state):
        return state[0] + 1, np.sin(state[1])

    return lg.while_loop(lambda state: state[0] < count, step, (0, x), max_steps=FOREVER)[1]


def nested(x, count):
    return lg.scan(lambda x, _: (spin(x, count), None), x, length=3)[0]


def in_a_branch(x, count):
    return lg.cond(count > 0, lambda x: spin(x, count), lambda x: x, x)


def shared_rows(x, length):
    """Threads share the rows. One is endless, and a worker takes it while the caller is busy."""

    def sines(y, count):
        return lg.scan(lambda y, _: (np.sin(y), None), y, length=count)[0]

    def row(_, number):
        return None, lg.cond(number == 1, lambda: sines(x, length), lambda: sines(x, 200_000))

    return lg.scan(row, None, np.arange(3))[1].sum(0)


def all_pairs(x, size):
    line = np.resize(x, size)
    return x + np.sum(np.sin(line[:, None] - line))


def one_product(x, size):
    line = np.resize(x, size)
    windows = np.lib.stride_tricks.sliding_window_view(line, size // 2)
    return x + np.sum(windows @ line[: size // 2])


def row_blocks(x, steps):
    weight = np.outer(x, x) / 99
    rows = np.arange(4096)[:, None] * x
    return lg.scan(lambda h, _: (np.tanh(h @ weight), None), rows, length=steps)[0].sum(0)


# Each gives the new value of its first argument. A short call has a count of 3.
COUNTED = {"while_loop": spin, "nested loops": nested, "a loop in a branch": in_a_branch}
LONG = {
    "scan": lambda x: lg.scan(lambda y, _: (np.sin(y), None), x, length=FOREVER)[0],
    "a loop in shared rows": lambda x: shared_rows(x, FOREVER),
    "row blocks": lambda x: row_blocks(x, 10**9),
    "one reduction": lambda x: all_pairs(x, 1 << 20),
    "one product": lambda x: one_product(x, 1 << 22),
}


def updating(function, *inputs):
    """An executable that also advances a count, which is ready to be written from the start."""
    graph = numpy_graph(lambda steps, *rest: [steps + 1, function(*rest)], np.zeros(()), *inputs)
    return compile_graph(graph, "native", {0: 0, 1: 1})


def announce(name):
    print(name, flush=True)


@contextlib.contextmanager
def interrupted():
    began = time.thread_time()
    with pytest.raises(KeyboardInterrupt):
        announce("SIGINT")
        yield
    # The processor's time, unlike the clock's, does not depend on what else the machine does.
    assert time.thread_time() - began < 1


def check_loops():
    for function in COUNTED.values():
        steps, x = np.zeros(()), ramp(32)
        executable = updating(function, x, np.int64(3))
        with interrupted():
            executable([steps, x, np.array(FOREVER)])
        assert steps == 0 and (x == ramp(32)).all()
        executable([steps, x, np.array(3)])
        assert steps == 1 and np.allclose(x, function(ramp(32), 3))
    for function in LONG.values():
        steps, x = np.zeros(()), ramp(32)
        executable = updating(function, x)
        for _ in range(2):
            with interrupted():
                executable([steps, x])
            assert steps == 0 and (x == ramp(32)).all()
    x = ramp(32)
    updating(lambda x: row_blocks(x, 3), x)([np.zeros(()), x])
    assert np.allclose(x, row_blocks(ramp(32), 3))


def check_repeats():
    for x in (np.zeros(50_000), np.zeros(100)[::2]):
        steps = np.zeros(())
        executable = updating(lambda x: x + 2, x)
        with interrupted():
            executable([steps, x], FOREVER)
        assert steps > 0 and (x == 2 * steps).all()


def check_public_functions():
    compiled = lg.jit(spin, strict=True)
    compiled(ramp(4), np.array(3))
    with interrupted():
        compiled(ramp(4), np.array(FOREVER))

    @lg.jit(strict=True)
    def solve(end):
        times = np.stack([0 * end, end])
        return lg.odeint(lambda t, y: y[::-1] * [1, -1], np.ones(2), times, max_steps=FOREVER)

    expected = solve(np.array(1.0))
    with interrupted():
        solve(np.array(1e12))
    assert (solve(np.array(1.0)) == expected).all()


def check_handlers():
    """A handler sees the arguments as they were, may call the executable, and ends nothing."""
    steps, x, count = np.zeros(()), ramp(32), np.array(FOREVER)
    executable = updating(spin, x, count)
    seen = []

    def handler(*_):
        executable([np.zeros(()), other := ramp(32), np.array(1)])
        seen.append(steps == 0 and (x == ramp(32)).all() and np.allclose(other, np.sin(x)))
        if len(seen) == 3:
            raise TimeoutError
        announce("SIGUSR1")

    signal.signal(signal.SIGUSR1, handler)
    with pytest.raises(TimeoutError):
        announce("SIGUSR1")
        executable([steps, x, count])
    assert seen == [True] * 3

    # The result of a call that signals keep interrupting is the usual one.
    results = []
    executable = updating(lambda x: row_blocks(x, 1500), x)
    signal.signal(signal.SIGALRM, lambda *_: None)
    for interval in (0.01, 0):
        signal.setitimer(signal.ITIMER_REAL, interval, interval)
        results.append(ramp(32))
        executable([steps, results[-1]])
    assert (results[0] == results[1]).all()


def check_raised_in_the_process():
    steps, x = np.zeros(()), ramp(32)
    for function in (LONG["scan"], LONG["a loop in shared rows"]):
        executable = updating(function, x)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
            executable([steps, x])
        assert steps == 0 and (x == ramp(32)).all()


def test_ctrl_c_from_another_thread_ends_native_work():
    """Windows runs the handler of Ctrl-C on a thread of its own."""
    source = f"""
from {__name__} import *
signal.signal(signal.SIGINT, signal.default_int_handler)
lg.set_num_threads(2)
check_raised_in_the_process()
"""
    command, root = [sys.executable, "-c", source], Path(__file__).parents[2]
    child = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert child.returncode == 0, child.stderr


@pytest.mark.skipif(os.name != "posix", reason="signals are sent as POSIX does")
@pytest.mark.parametrize(
    ("check", "threads"),
    [
        (check_loops, 1),
        (check_loops, 3),
        (check_repeats, 2),
        (check_public_functions, 1),
        (check_handlers, 2),
    ],
)
def test_a_signal_reaches_python_during_native_work(check, threads):
    source = f"""
from {__name__} import *
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, signal.SIG_DFL)
signal.alarm(120)
lg.set_num_threads({threads})
{check.__name__}()
"""
    command, root = [sys.executable, "-c", source], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as child:
        sent = 0
        for name in child.stdout:
            time.sleep(0.1)
            child.send_signal(signal.Signals[name.strip()])
            sent += 1
    assert child.returncode == 0 and sent >= 2
