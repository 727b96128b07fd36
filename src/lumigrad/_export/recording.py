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
from .._core.advice import concretization_error
from .._core.errors import ArgumentTypeError, TraceError
from .._core.tracebacks import Line
from .._devices import cpu_device
from .._numpy_api import is_resident
from .._primitives import Failure
from .._tape.effects import Effects
from .._tape.recorder import Recorder
from .._tape.refusal import Unrecordable, obstacle_behind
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
    """A function's arguments, taken apart."""

    arrays: list[np.ndarray]
    layout: Layout

    @staticmethod
    def of(arguments: tuple[object, ...]) -> Example:
        on_cpu = trees.map_leaves(lambda x: cpu_device()(x) if is_resident(x) else x, arguments)
        values, layout = extract_values(on_cpu, "export: example", is_operand)
        for slot in layout.slots:
            # Data in such a form would silently become a constant.
            if isinstance(slot, Static) and hasattr(slot.leaf, "shape"):
                raise ArgumentTypeError(
                    f"export: the example holds a {type(slot.leaf).__name__} that is not a NumPy "
                    "array of numbers. Convert it with np.asarray."
                )
        arrays = [np.asarray(value, value.dtype.newbyteorder("=")) for value in values]
        _require_real(arrays, "the example")
        return Example(arrays, layout)

    def with_arrays(self, arrays: list[np.ndarray]) -> Example:
        return Example(arrays, replace(self.layout, types=tuple(map(type_of, arrays))))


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
    """A tape that also keeps the user's lines. A guard is refused only when the function has
    returned, since an `except` clause in it could swallow the error."""

    def __init__(self) -> None:
        super().__init__([])
        self.lines: dict[Node, tuple[Line, ...]] = {}
        self.guard_errors: dict[int, ExportError] = {}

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
            self.guard_errors[0] = _error(str(advice).removesuffix("."), "", self.user_lines())
        return super().concrete(tracer, use)


class Recorded(NamedTuple):
    graph: Graph
    lines: dict[Node, tuple[Line, ...]]

    @contextlib.contextmanager
    def blaming(self, lower: Callable[[Graph], object]) -> Iterator[None]:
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
                if recorder.guards:
                    raise recorder.guard_errors[0] from error
                if (obstacle := obstacle_behind(error)) is not None:
                    raise obstacle from error
                raise
            finally:
                effects.realise_stored(recorder.realised)
            outputs = extract_values(result, "export: the result", is_operand)[0]
            graph = recorder.finish(outputs)[0]
        if recorder.guards:
            raise recorder.guard_errors[0]
        if (obstacle := effects.refusal()) is not None:
            raise obstacle
    except Unrecordable as refused:
        cause = f"the function cannot be recorded, because {refused.cause}"
        raise _error(cause, refused.fix) from refused.__cause__
    if recorder.devices:
        raise _error("the function uses arrays on a device", "Move them with lg.cpu_device().")
    if not outputs:
        raise _error("the function returns no array", "Return its results.")
    _require_real(outputs, "the result")
    return Recorded(graph, recorder.lines)
