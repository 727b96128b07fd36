"""Threads, forks and the lifetime of compiled code."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import _primitives as P
from lumigrad import losses, nn, ops, optim
from lumigrad._core import compile_graph
from lumigrad._executors.native.pool import Pool, shared_pool

from .harness import graph_of, ramp, threads, with_gradients
from .networks import numpy_graph

OBJECTIVE = lg.supervised(losses.mse)


def perceptron(width=64):
    layers = [nn.Dense(16, width, np.tanh), nn.Dense(width, width, np.tanh), nn.Dense(width, 1)]
    return nn.Chain(*layers)


def trained(model, shape, steps=3):
    numbers = np.random.default_rng(0)
    batch = numbers.normal(size=shape), numbers.normal(size=(shape[0], 1))
    trainer = lg.TrainState(model, *lg.setup(model, rng=0), optim.Adam(1e-2))
    for _ in range(steps):
        trainer.train_step(OBJECTIVE, batch)
    return trainer.params.data.tobytes()


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("lumigrad")]


def run_script(text):
    """Run in a new interpreter, which has this module's names and has started no thread."""
    source = f"from tests.native.test_processes import *\n{textwrap.dedent(text)}"
    root = Path(__file__).parents[2]
    result = subprocess.run(
        [sys.executable, "-c", source], cwd=root, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr


NORMALISED = [nn.Dense(16, 96), nn.BatchNorm(96, ops.relu), nn.Dropout(0.2), nn.Dense(96, 1)]
CONVOLVING = [nn.Conv(2, 8, (3, 3), ops.relu), nn.MaxPool((2, 2)), nn.Flatten(), nn.Dense(288, 1)]
MODELS = {
    "row blocks": (perceptron(), (2053, 16)),
    "shared tiles": (perceptron(400), (50, 16)),
    "batch norm": (nn.Chain(*NORMALISED), (1024, 16)),
    "convolution": (nn.Chain(*CONVOLVING), (96, 2, 14, 14)),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_gives_the_same_bits_on_any_number_of_threads(name, monkeypatch):
    results, woken, pool = set(), set(), shared_pool()
    monkeypatch.setattr(pool, "wake", lambda count: woken.add(count) or Pool.wake(pool, count))
    for count in (1, 2, 7):
        with threads(count):
            results.add(trained(*MODELS[name]))
    assert 2 in woken and max(woken) > 2
    assert len(workers()) >= max(woken) - 1
    assert len(results) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_small_steps_start_no_thread_and_a_forked_child_trains_with_its_own():
    run_script("""
        lg.set_num_threads(2)
        trained(perceptron(8), (32, 16))
        assert not workers()

        expected = trained(*MODELS["row blocks"])
        assert len(workers()) == 1
        if not (child := os.fork()):
            import signal
            signal.alarm(200)
            os._exit(0 if trained(*MODELS["row blocks"]) == expected and workers() else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert trained(*MODELS["row blocks"]) == expected
    """)


def shared_work():
    def function(x, first, second):
        return [np.sum(np.tanh(np.tanh(x @ first) @ second))]

    inputs = [ramp(*shape) / 16 for shape in ((1031, 32), (32, 48), (48, 48))]
    executable = compile_graph(with_gradients(numpy_graph(function, *inputs)))
    assert "shared among threads" in executable.describe()
    return executable, inputs


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_fork_and_an_exit_while_another_thread_has_the_workers():
    run_script("""
        import signal
        lg.set_num_threads(2)
        executable, inputs = shared_work()
        (expected, *_) = executable(inputs)
        threading.Thread(target=executable, args=(inputs, 10**9), daemon=True).start()
        for _ in range(3):
            assert executable(inputs)[0] == expected
            if not (child := os.fork()):
                signal.alarm(200)
                os._exit(0 if executable(inputs)[0] == expected else 1)
            assert os.waitpid(child, 0)[1] == 0
    """)


def test_python_threads_may_call_one_executable_at_once_while_the_count_changes():
    executable, (x, *weights) = shared_work()

    def run(number):
        lg.set_num_threads(1 + number % 5)
        return b"".join(y.tobytes() for y in executable([x + number % 3, *weights]))

    with threads(1), ThreadPoolExecutor(4) as pool:
        expected = [run(number) for number in (0, 10, 5)]
        assert list(pool.map(run, range(120))) == expected * 40


def test_the_interpreter_is_free_while_native_code_runs():
    x = np.zeros(())
    executable = compile_graph(graph_of(lambda x: [P.add(x, 1)], x), "native", {0: 0})
    repeats = 2 * 10**7
    caller = threading.Thread(target=executable, args=([x], repeats))
    caller.start()
    seen = set()
    while caller.is_alive():
        seen.add(float(x))
    assert x == repeats and seen - {0, repeats}


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="threads have no clocks")
def test_idle_workers_come_to_use_no_processor_time():
    executable, inputs = shared_work()
    with threads(4):
        executable(inputs, 5)
    clocks = [time.pthread_getcpuclockid(worker.ident) for worker in workers()]
    assert len(clocks) >= 3
    for _ in range(200):
        before = list(map(time.clock_gettime_ns, clocks))
        time.sleep(0.2)
        if list(map(time.clock_gettime_ns, clocks)) == before:
            return
    pytest.fail("the workers never went to sleep")


def test_code_lives_as_long_as_some_executable_needs_it():
    x = ramp(1237)
    graph = graph_of(lambda x: [P.subtract(P.absolute(x), P.flip(x, [0]))], x)
    first, second = compile_graph(graph), compile_graph(graph)
    libraries = [weakref.ref(each.code.library) for each in first.table.kernel_calls.values()]
    first([x])
    del first
    gc.collect()
    np.testing.assert_array_equal(second([x])[0], np.abs(x) - x[::-1])
    assert libraries and all(library() for library in libraries)
    del second
    gc.collect()
    assert not any(library() for library in libraries)


def test_executables_of_about_one_size_share_their_memory_and_the_last_frees_it():
    def run(size):
        x = ramp(size)
        executable = compile_graph(graph_of(lambda x: [P.flip(P.cumulative("add", x, 0), [0])], x))
        np.testing.assert_array_equal(executable([x])[0], np.cumsum(x)[::-1])
        return executable

    executables = [run(size) for size in range(3_000_000, 3_000_004)]
    (memory,) = {
        id(each.memory): each.memory for e in executables for each in e.free_list.idle
    }.values()
    assert memory.nbytes >= 8 * 3_000_003
    freed = weakref.ref(memory)
    del executables, memory
    gc.collect()
    assert freed() is None
