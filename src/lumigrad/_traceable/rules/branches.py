"""Records the function given to one of SciPy's solvers, with its Python branches.

A solver's function is traced for all values at once, so an `if` in it has no answer. The function
is therefore traced once for each path through its branches, and `cond` chooses among the paths.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ... import _primitives as P
from ..._control.branch import cond_values
from ..._core import Graph, Value, full
from ..._core.builder import BodyBuilder, GraphTracer
from ..._core.diagnosis import Untraceable, clearer_error
from ..._core.draws import with_draw_warning
from ..._core.errors import ArgumentError, ShapeError, TraceError
from ..._core.typing import Function, Operand
from ..._numpy_api import TracedArray, as_array, unwrap, wrap
from ..._numpy_api.conversions import PYTHON_BRANCH, branches
from ..memory import running
from ..proxies import Proxy, is_traced, target_of
from ..reachable import Reachable

_MOST_PATHS = 64
_USE_WHERE = "Use np.where, np.maximum and np.minimum in place of if, max and min."


class _MetTraced(Exception):
    pass


def on_constants(solver: Function, f: Function, *args: Operand, **options: Operand) -> Operand:
    """SciPy's own `solver(f, *args, **options)`, or None if that meets a traced value. `f` may
    close over one, and use it at only some points, or only to choose a branch."""

    def watched(*arguments: Operand) -> Operand:
        before = branches.count
        result = f(*arguments)
        if is_traced(result) or branches.count != before:
            raise _MetTraced
        return result

    if is_traced([args, list(options.values())]):
        return None
    try:
        return solver(watched if callable(f) else f, *args, **options)
    except _MetTraced:
        return None


class _PathBuilder(BodyBuilder):
    """Gives the first branches the chosen answers, and says True to the rest."""

    def __init__(self, name: str, chosen: Sequence[bool]) -> None:
        super().__init__()
        self._name, self._chosen = name, chosen
        self.answers: dict[GraphTracer, bool] = {}

    def concrete(self, tracer: GraphTracer, use: str) -> np.ndarray:
        if use != PYTHON_BRANCH:
            return super().concrete(tracer, use)
        count = len(self.answers)
        _limit(self._name, count)
        answer = self._chosen[count] if count < len(self._chosen) else True
        return np.full(tracer.shape, self.answers.setdefault(tracer, answer))


def _limit(name: str, paths: int) -> None:
    if paths >= _MOST_PATHS:
        raise Untraceable(
            f"the function given to {name} has over {_MOST_PATHS} paths through its branches",
            _USE_WHERE,
        )


class _Path(NamedTuple):
    """Its functions take the arguments of the user's, and give a list of one value."""

    answers: tuple[bool, ...]
    conditions: list[Callable[..., list[Value]]]
    result: Callable[..., list[Value]]
    error: Exception | None


def _shaped(name: str, result: Value, like: Value) -> Value:
    if result.size != np.prod(like.shape):
        raise ShapeError(
            f"{name}: on traced values, the function's result must have the shape {like.shape}, "
            f"got {result.shape}."
        )
    return unwrap(result.reshape(like.shape).astype(like.dtype))


def _trace_path(
    name: str, f: Function, inputs: Sequence[Value], like: Value, chosen: Sequence[bool]
) -> _Path:
    with _PathBuilder(name, chosen) as builder:
        arguments, error = [wrap(builder.new_input(x)) for x in inputs], None
        try:
            result = _shaped(name, as_array(f(*arguments)), like)
        except Exception as raised:
            if not builder.answers or isinstance(clearer_error(raised) or raised, TraceError):
                raise
            # No value may ever take this path, as when an `elif` has no `else`.
            result, error = full(like.shape, 0, like.dtype), raised
        conditions: list[Callable[..., list[Value]]] = []
        for condition in builder.answers:
            graph, captured = builder.finish([P.reshape(condition, ())])
            # A condition is computed on other paths too, where this one's checks do not apply.
            nodes = tuple(node for node in graph.nodes if node.outputs)
            conditions.append(
                partial(Graph(graph.inputs, nodes, graph.outputs).pruned(), *captured)
            )
        graph, captured = builder.finish([result])
    return _Path(tuple(builder.answers.values()), conditions, partial(graph, *captured), error)


def _state(f: Function) -> tuple[list[object], list[bytes]]:
    """The objects in the variables that `f` can reach, and the contents of its plain arrays."""
    reachable = Reachable([f], running.scope.package if running.scope else "")
    objects, contents = [slot.get() for slot in reachable.slots.values()], []
    for item in reachable.objects():
        if issubclass(type(item), set | deque):  # these have no slots
            objects.extend(item)
        elif type(item) in (Proxy, np.ndarray, TracedArray):
            array = target_of(item)
            if type(array) is np.ndarray:
                contents.append(array.tobytes())
            else:
                objects.append(array.value)
    return objects, contents


def recorded(name: str, f: Function, inputs: Sequence[Value], like: Value) -> Function:
    """`f` as it is now, whatever becomes of the variables that it reads. It takes arrays like
    `inputs`, and its result gets the shape and dtype of `like`."""
    trace_path = partial(_trace_path, name, with_draw_warning(f, name), inputs, like)
    before, paths = _state(f), [trace_path(())]
    while paths[0].answers:
        objects, contents = _state(f)
        if list(map(id, objects)) != list(map(id, before[0])) or contents != before[1]:
            raise Untraceable(
                f"the function given to {name} branches, and changes a variable outside it",
                f"Keep that state among the unknowns. {_USE_WHERE}",
            )
        answers = paths[-1].answers
        if not any(answers):
            break
        _limit(name, len(paths))
        last_true = max(place for place, answer in enumerate(answers) if answer)
        paths.append(trace_path((*answers[:last_true], False)))
    if all(path.error for path in paths):
        raise paths[0].error  # type: ignore[misc]

    def choice(
        paths: list[_Path], depth: int, values: list[Value], taken: Value
    ) -> Callable[[], list[Value]]:
        """All conditions are computed outside the branches, where lg.odeint looks for jumps."""
        first = paths[0]
        if len(first.answers) == depth:
            return partial(_follow, name, first, values, taken)
        (holds,) = first.conditions[depth](*values)
        sides = [
            choice([path for path in paths if path.answers[depth] is side], depth + 1, values, flag)
            for side, flag in ((True, holds), (False, unwrap(~as_array(wrap(holds)))))
        ]
        return partial(cond_values, holds, *sides)

    def body(*arguments: Value) -> Value:
        return wrap(choice(paths, 0, list(map(unwrap, arguments)), True)()[0])

    return body


def _follow(name: str, path: _Path, values: list[Value], taken: Value) -> list[Value]:
    result = path.result(*values)
    if path.error is not None:
        message = f"the function given to {name} raised {path.error!r}"
        failure = P.Failure(ArgumentError, message.replace("{", "(").replace("}", ")"))
        P.check(unwrap(~as_array(wrap(taken))), failure)
    return result
