"""Runs a graph natively in memory that shows stray reads and writes, and judges it by NumPy."""

import contextlib
import ctypes
import math
import mmap
import os
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

import lumigrad as lg
import lumigrad._executors
from lumigrad._autodiff import linearize
from lumigrad._core import Graph, compile_graph, is_differentiable, trace
from lumigrad._executors.native import compilation, launches, lowering, program, table, workspace
from lumigrad._executors.native import executable as native
from lumigrad._passes import block_rows, block_sizes

# As a float of any width, bytes like this are NaN.
POISON = 0xFF
# The rounding error of a long sum, in machine epsilons of the largest result.
_EPSILONS = 1000


class Planted(Exception):
    """What the checks in test graphs raise."""


@dataclass
class Case:
    """Outputs before `exact` must be equal, and the others differ by rounding alone. For a
    `smooth` graph, that includes what rounding its inputs would change."""

    graph: Graph
    inputs: list
    updates: dict = field(default_factory=dict)
    repeat: int = 1
    exact: float = math.inf
    smooth: bool = False
    split_early: bool = False
    general: bool = False


class Memory:
    """Hands out poisoned arrays with a forbidden page at one end and canaries at the other."""

    def __init__(self, at_end):
        self.at_end = at_end
        self.margins = []

    def bytes(self, size):
        page = mmap.PAGESIZE
        usable = (size // page + 2) * page
        raw = np.frombuffer(mmap.mmap(-1, usable + 2 * page), np.uint8)
        inner = raw[page:-page]
        inner[:] = POISON
        if os.name == "posix":
            for address in (raw.ctypes.data, inner.ctypes.data + usable):
                assert _protect(ctypes.c_void_p(address), ctypes.c_size_t(page), 0) == 0
        start = usable - size if self.at_end else 0
        self.margins += [inner[:start], inner[start + size :]]
        return inner[start : start + size]

    def empty(self, shape, dtype):
        return np.ndarray(shape, dtype, self.bytes(math.prod(shape) * np.dtype(dtype).itemsize))

    def copy(self, array):
        result = self.empty(array.shape, array.dtype)
        result[...] = array
        return result

    def __getattr__(self, name):
        """This object stands in for NumPy where the executor allocates its results."""
        return getattr(np, name)

    def run(self, executable, inputs, repeat):
        # With no memory to spare, a stray access reaches the guards.
        executable.free_list = workspace.FreeList(workspace.Sizes.of(executable.program))
        with (
            mock.patch.object(native, "np", self),
            mock.patch.object(workspace, "aligned_bytes", self.bytes),
        ):
            outcome = _outcome(executable, [self.copy(x) for x in inputs], repeat)
        assert all((margin == POISON).all() for margin in self.margins), "a canary was overwritten"
        return outcome


_protect = ctypes.CDLL(None).mprotect if os.name == "posix" else None


def _outcome(executable, inputs, repeat):
    """The results or the planted error's message, and the inputs afterwards."""
    try:
        return executable(inputs, repeat), inputs
    except Planted as error:
        return str(error), inputs


@contextlib.contextmanager
def threads(count):
    before = lg.get_num_threads()
    lg.set_num_threads(count)
    try:
        yield
    finally:
        lg.set_num_threads(before)


@contextlib.contextmanager
def splitting_early():
    """Cut even small work into blocks and parts, which is far quicker to test than large work."""
    with (
        mock.patch.multiple(block_sizes, _LEAST_WORK=0, _MOST_ROWS=16, _MOST_PARTS=3),
        contextlib.ExitStack() as stack,
    ):
        for module in (launches, lowering, table):
            stack.enter_context(mock.patch.object(module, "PARALLEL_CYCLES", 10))
        yield


def _checked_blocks(graph, vector_bytes):
    graph = block_rows(graph, vector_bytes)
    graph.check()
    return graph


def _assert_close(actual, expected, allowed, what):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), what
    if allowed:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, err_msg=what)
    elif not np.array_equal(actual, expected):
        np.testing.assert_array_equal(actual, expected, err_msg=what)


def _allowances(case, expected):
    """How far each result may be from NumPy's."""
    first = case.exact - len(case.updates)
    allowed = [
        _EPSILONS * np.finfo(y.dtype).eps * np.abs(y[np.isfinite(y)]).max(initial=1)
        if position >= first and y.dtype.kind in "fc"
        else 0
        for position, y in enumerate(expected)
    ]
    if not case.smooth:
        return allowed
    # Sums that cancel, such as a bias's gradient under batch norm, are all rounding error.
    numbers = np.random.default_rng(0)
    nudged = [np.nextafter(x, numbers.normal(0, 99, x.shape).astype(x.dtype)) for x in case.inputs]
    rows = zip(allowed, expected, compile_graph(case.graph, "numpy")(nudged), strict=True)
    return [own + 20 * np.abs(y - other).max(initial=0) for own, y, other in rows]


def compile_case(case, general):
    """With every kernel in its general form, or with none."""
    family = compilation.ShapeFamily() if general else None
    with (
        splitting_early() if case.split_early else contextlib.nullcontext(),
        mock.patch.object(program, "block_rows", _checked_blocks),
        mock.patch.object(native, "varying_family", lambda _: family),
        mock.patch.multiple(compilation, _compiled={}, HOT_CYCLES=math.inf)
        if general
        else contextlib.nullcontext(),
    ):
        return compile_graph(case.graph, "native", case.updates)


def check(case):
    """Native code gives NumPy's results, and the same on one thread and on three. The three use
    general kernels if the case asks for them."""
    oracle = compile_graph(case.graph, "numpy", case.updates)
    expected, expected_inputs = _outcome(oracle, [np.array(x) for x in case.inputs], case.repeat)
    executable = compile_case(case, general=False)
    with threads(1):
        results, inputs = Memory(at_end=True).run(executable, case.inputs, case.repeat)
    second = compile_case(case, general=True) if case.general else executable
    if case.general:
        with threads(1):
            Memory(at_end=True).run(second, case.inputs, case.repeat)
    with threads(3):
        again, inputs_again = Memory(at_end=False).run(second, case.inputs, case.repeat)
    for i, wanted in enumerate(expected_inputs):
        _assert_close(inputs[i], wanted, 0, f"input {i}")
        _assert_close(inputs_again[i], wanted, 0, f"input {i} on three threads")
    if isinstance(expected, str) or isinstance(results, str):
        assert str(results) == str(again) == str(expected)
        return executable
    rows = zip(results, again, expected, _allowances(case, expected), strict=True)
    for i, (result, other, wanted, allowed) in enumerate(rows):
        _assert_close(result, wanted, allowed, f"result {i}")
        _assert_close(other, result, 0, f"result {i} on three threads")
    return executable


def graph_of(function, *inputs):
    return trace(lambda *values: list(function(*values)), inputs)[0]


def check_function(function, *inputs, **options):
    inputs = [np.asarray(x) for x in inputs]
    return check(Case(graph_of(function, *inputs), inputs, **options))


def with_gradients(graph):
    """The graph's outputs, and then the gradients of a weighted sum of them by its inputs."""
    wanted = [is_differentiable(variable.dtype) for variable in graph.inputs]

    def function(*values):
        linear = linearize(graph, values, wanted)
        seeds = [ramp(*y.shape, dtype=y.dtype) for y in graph.outputs]
        return [*linear.outputs, *(g for g in linear.pull_back(seeds) if g is not None)]

    return graph_of(function, *graph.inputs)


def ramp(*shape, dtype=np.float64):
    """Small whole numbers, with a period that no test's axis has."""
    return (np.arange(math.prod(shape)) * 7 % 11 - 5).astype(dtype).reshape(shape)
