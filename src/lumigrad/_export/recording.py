"""Records a function as a closed graph, and traces what a format refuses to the user's line."""

from __future__ import annotations

import contextlib
import linecache
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._autodiff.boundary import Layout, Static, extract_values, is_operand
from .._core import Graph, GraphTracer, Node, Primitive, Value, trees, type_of
from .._core.advice import CUSTOM_RULE, concretization_error
from .._core.errors import ArgumentTypeError, TraceError
from .._core.tracebacks import Line
from .._devices import cpu_device
from .._numpy_api import is_resident
from .._primitives import Failure
from .._tape.effects import Effects
from .._tape.graphs import graph_key
from .._tape.recorder import Recorder
from .._tape.refusal import Unrecordable, as_unrecordable
from .._tape.watch import Watch


class ExportError(TraceError):
    """A function does something that an exported file cannot."""


class Unsupported(Exception):
    """A format's refusal, before the user's line is known. It holds the cause and the fix."""


def python_call(name: str) -> Unsupported:
    return Unsupported(
        f"{name} is a call back into Python",
        "Write it with NumPy functions that Lumigrad traces, without opaque=True, or compute it "
        "outside and pass the result in.",
    )


def failure_text(failure: object) -> str:
    """What a check says when it fails, without the values."""
    return failure.message.replace("{}", "...") if isinstance(failure, Failure) else "a check"


class Example(NamedTuple):
    """A function's arguments: their arrays, and the layout that rebuilds the tree around them."""

    arrays: list[np.ndarray]
    layout: Layout

    @staticmethod
    def of(arguments: tuple[object, ...]) -> Example:
        on_cpu = trees.map_leaves(lambda x: cpu_device()(x) if is_resident(x) else x, arguments)
        values, layout = extract_values(on_cpu, "export: example", is_operand)
        _require_no_hidden_arrays(layout, "the example")
        arrays = [np.asarray(value, value.dtype.newbyteorder("=")) for value in values]
        _require_real(arrays, "the example")
        return Example(arrays, layout)

    def with_arrays(self, arrays: list[np.ndarray]) -> Example:
        return Example(arrays, replace(self.layout, types=tuple(map(type_of, arrays))))


def _require_no_hidden_arrays(layout: Layout, what: str) -> None:
    """A leaf that is no array becomes a constant, or is left out of the result. For one that holds
    data, that would be a surprise. Functions and layers are meant as constants."""
    for leaf in (slot.leaf for slot in layout.slots if isinstance(slot, Static)):
        if callable(leaf) or isinstance(leaf, np.dtype):
            continue
        parts = leaf, *getattr(leaf, "__dict__", {}).values()
        if any(hasattr(part, "shape") for part in parts):
            raise ArgumentTypeError(
                f"export: {what} holds a {type(leaf).__name__}, whose data a file cannot take or "
                "give. Use NumPy arrays of numbers, alone or in tuples, dicts or dataclasses."
            )


def _require_real(values: Sequence[Value], what: str) -> None:
    for value in values:
        if value.dtype.kind == "c" or value.dtype.itemsize > 8:
            raise ExportError(
                f"export: {what} has the dtype {value.dtype}, which a file cannot take or give. "
                "Use float32 or float64, with real and imaginary parts as separate arrays."
            )


def _error(cause: str, fix: str, lines: Sequence[Line] = ()) -> ExportError:
    place = ""
    if lines:
        file, number = lines[0].filename, lines[0].span[0]
        place = f'\n  File "{file}", line {number}\n    {linecache.getline(file, number).strip()}'
    return ExportError(f"export: {cause}. {fix}".strip() + place.rstrip())


class _LineRecorder(Recorder):
    """A recorder that also keeps the user's line for each node.

    Where Python asks for a traced value, as `if x > 0` does, a recorder adds a guard: a check that
    the value is the same next time. A file cannot record again when it is not. That error is raised
    only when the function has returned, since an `except` clause in it could swallow it.
    """

    def __init__(self) -> None:
        super().__init__([])
        self.lines: dict[Node, tuple[Line, ...]] = {}
        self.guard_error: ExportError | None = None

    def add_node(self, primitive: Primitive, values: Sequence[Value], params: dict) -> Value:
        count = len(self.nodes)
        result = super().add_node(primitive, values, params)
        if len(self.nodes) > count:
            self.lines[self.nodes[-1]] = self.user_lines()
        return result

    def concrete(self, tracer: GraphTracer, use: str) -> np.ndarray:
        if not self.guards:
            advice = concretization_error(
                use,
                "needs a real value in Python, but an exported function runs without Python",
                "Use np.where or lg.cond to branch, lg.while_loop to loop, and "
                "ops.gather(table, index) to index a plain array.",
            )
            # An opaque rule needs Python too, so it is no way out here.
            text = str(advice).replace(CUSTOM_RULE, "Build it from supported NumPy functions.")
            self.guard_error = _error(text.removesuffix("."), "", self.user_lines())
        return super().concrete(tracer, use)


class Recorded(NamedTuple):
    graph: Graph
    lines: dict[Node, tuple[Line, ...]]

    @contextlib.contextmanager
    def locating_refusals(self, lower: Callable[[Graph], object]) -> Iterator[None]:
        """Turn `Unsupported` into an error with the user's line. Passes keep no lines, so the
        culprit is the first node that `lower` refuses in the same way when it stands alone."""
        try:
            yield
        except Unsupported as refused:
            cause, fix = refused.args
            raise _error(cause, fix, self._culprit(lower, cause)) from None

    def _culprit(self, lower: Callable[[Graph], object], cause: str) -> tuple[Line, ...]:
        tried = set()
        for node in self.graph.nodes:
            kind = (node.primitive, *map(type_of, node.inputs), *node.params.items())
            if kind in tried:
                continue
            tried.add(kind)
            inputs = dict.fromkeys(v for v in node.inputs if v.constant is None)
            try:
                lower(Graph(tuple(inputs), (node,), node.outputs))
            except Unsupported as refused:
                if refused.args[0] == cause:
                    return self.lines.get(node, ())
        return ()


def record(function: Callable[..., object], example: Example) -> Recorded:
    """The graph of one call, which is right for all values of the example's types."""
    try:
        effects = Effects(Watch([function]))
        with _LineRecorder() as recorder, effects.listening():
            inputs = [recorder.input(array) for array in example.arrays]
            try:
                result = function(*example.layout.rebuild(inputs))
            except Exception as error:
                if recorder.guards and recorder.guard_error:
                    raise recorder.guard_error from error
                if (obstacle := as_unrecordable(error)) is not None:
                    raise obstacle from error
                raise
            finally:
                effects.realise_stored(recorder.realised)
            outputs, layout = extract_values(result, "export: the result", is_operand)
            graph = recorder.finish(outputs)[0]
        if recorder.guards and recorder.guard_error:
            raise recorder.guard_error
        if (obstacle := effects.refusal()) is not None:
            raise obstacle
    except Unrecordable as refused:
        cause = f"the function cannot be recorded, because {refused.cause}"
        raise _error(cause, refused.fix) from refused.__cause__
    if recorder.devices:
        raise _error("the function uses arrays on a device", "Move them with lg.cpu_device().")
    _require_no_hidden_arrays(layout, "the result")
    if not outputs:
        raise _error("the function returns no array", "Return its results.")
    _require_real(outputs, "the result")
    return Recorded(graph, recorder.lines)


def record_repeatable(function: Callable[..., object], example: Example) -> Recorded:
    """`record`, twice. A file would freeze a clock or a counter, and only this shows one."""
    first, second = (record(function, example) for _ in range(2))
    if graph_key(first.graph, ignores_closures=True) != graph_key(
        second.graph, ignores_closures=True
    ):
        raise _error(
            "two calls of the function differ, so it reads a clock, a random generator with no "
            "seed or other hidden state",
            "Compute such values outside, and pass them in.",
        )
    return first
