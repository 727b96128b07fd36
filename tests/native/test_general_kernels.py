"""New numbers of rows share their kernels, which is tested by counting those compiled."""

import dataclasses
import functools
import random
from unittest import mock

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import _primitives as P
from lumigrad import losses, nn, ops
from lumigrad._core import compile_graph
from lumigrad._executors.native import compilation, executable, linker
from lumigrad._executors.native.kernels import general_form
from lumigrad._executors.native.kernels.access import Emitter
from lumigrad._executors.native.program import build_program
from lumigrad._executors.native.steps import Launch, walk
from lumigrad._executors.native.target import CROSS_TARGETS, current_target

from . import graphs
from .harness import Case, check, check_function, graph_of, with_gradients
from .networks import numpy_graph

NORMALISED = [nn.Dense(6, 24), nn.BatchNorm(24, ops.relu), nn.Dropout(0.2), nn.Dense(24, 3)]
CONVOLVING = [nn.Conv(1, 4, (3, 3), ops.relu), nn.MaxPool((2, 2)), nn.Flatten(), nn.Dense(36, 3)]
MODELS = {
    "perceptron": ([nn.Dense(6, 24, np.tanh), nn.Dense(24, 3)], (6,)),
    "batch norm and dropout": (NORMALISED, (6,)),
    "convolution": (CONVOLVING, (1, 8, 8)),
    "recurrence": ([nn.Recurrence(nn.GRUCell(3, 8)), nn.Dense(8, 3)], (5, 3)),
}


@pytest.fixture
def compiled(monkeypatch):
    """The number of kernels in each compilation, in a process that has seen no graph."""
    counts = []

    def load(functions, target):
        counts.append(len(functions))
        return linker.load(functions, target)

    monkeypatch.setattr(compilation, "load", load)
    monkeypatch.setattr(compilation, "_compiled", type(compilation._compiled)())
    monkeypatch.setattr(compilation, "_family", functools.cache(compilation._family.__wrapped__))
    return counts


def case_of(name, rows, training):
    layers, row = MODELS[name]
    model = nn.Chain(*layers)
    params, state = lg.setup(model, rng=0)
    x = np.random.default_rng(rows).standard_normal((rows, *row), np.float32)

    def function(flat, x):
        y, _ = model(x, params.with_data(flat), state if training else lg.testmode(state))
        return [
            losses.cross_entropy(y, np.argmax(x.reshape(rows, -1)[:, :3], 1)) if training else y
        ]

    graph = numpy_graph(function, params.data, x)
    return Case(
        with_gradients(graph) if training else graph, [params.data, x], exact=0, smooth=True
    )


@pytest.mark.parametrize("training", [True, False], ids=["training", "predicting"])
@pytest.mark.parametrize("name", MODELS)
def test_new_numbers_of_rows_soon_compile_next_to_nothing(name, training, compiled):
    sizes = random.Random(0).sample(range(20, 200), 18)
    for rows in sizes[:8]:
        compile_graph(case_of(name, rows, training).graph)
    first = compiled[0]
    compiled.clear()
    for rows in sizes[8:]:
        case = case_of(name, rows, training)
        general = compile_graph(case.graph)
    # A shape that is the first with its layout still needs some.
    assert len(compiled) <= 2 and sum(compiled) < first
    assert "general kernels" in general.describe()
    for result, exact in zip(general(case.inputs), check(case)(case.inputs), strict=True):
        assert result.tobytes() == exact.tobytes()


def test_a_kernel_that_does_much_work_is_compiled_for_its_own_sizes(compiled):
    def counting(size):
        graph = graph_of(lambda x: [P.add(x, 1)], np.zeros(size))
        return compile_graph(graph, "native", {0: 0})

    counting(1001)
    counting(1002)
    x, calls = np.zeros(1003), 0
    with mock.patch.object(compilation, "HOT_CYCLES", 50_000):
        program = counting(1003)
        assert compiled == [1, 1, 1]
        while "general kernels" in program.describe() and calls < 1000:
            program([x], 2)
            calls += 2
    assert 20 < calls < 1000 and (x == calls).all()
    program([x], 100_000)
    assert compiled == [1, 1, 1, 1] and (x == calls + 100_000).all()


@pytest.mark.parametrize("length", [4096, 4097, 9000, 70_001])
def test_long_sums_have_the_same_bits_in_both_forms(length):
    def function(x, y):
        products = [P.contract(x, y, "ik", "jk", "ij"), P.contract(x, x, "ik", "ik", "")]
        tall = P.reshape(x, (length, 9))
        return [*products, P.contract(tall, tall, "ki", "kj", "ij"), P.reduce_sum(x, [1])]

    numbers = np.random.default_rng(0)
    x, y = (numbers.random((rows, length), np.float32) for rows in (9, 3))
    check_function(function, x, y, exact=0, general=True)


@pytest.mark.parametrize("family", ["graphs", "rows", "products"])
def test_the_form_for_wide_vectors_with_masks_is_right_on_any_processor(family, monkeypatch):
    wide = dataclasses.replace(current_target(), vector_bytes=64, registers=32)
    monkeypatch.setattr(executable, "current_target", lambda: wide)
    monkeypatch.setattr(Emitter, "whether_whole", lambda *_: [False])
    for seed in range(500, 504):
        check(dataclasses.replace(graphs.generate(seed, family), general=True))


@pytest.mark.parametrize("system", CROSS_TARGETS)
def test_general_kernels_compile_for_other_systems(system):
    target = CROSS_TARGETS[system]
    steps = walk(build_program(case_of("convolution", 37, True).graph, {}, target).steps)
    launches = [step for step in steps if isinstance(step, Launch)]
    kernels = {general_form(step.kernel, step.in_order, target).kernel for step in launches}
    code = linker.emit_object([kernel.emit(target) for kernel in kernels], target)
    assert linker.unresolved_symbols(code, target) == []
