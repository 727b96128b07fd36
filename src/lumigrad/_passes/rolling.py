"""Rolls an unrolled Python loop back into a `scan`.

The later passes then see one step instead of thousands. This runs after differentiation, so a
gradient becomes a forward and a backward loop, which do exactly the operations that were recorded.

A *column* is the variables that one operand of the body reads, one for each step. In the loop it
becomes a constant, a carry, or the rows of a stack.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from .. import _primitives as P
from .._autodiff.batching import batch_all
from .._control import ScanOptions
from .._control.loop import scan_p, scan_params
from .._core import INT64, ArrayType, BodyBuilder, Graph, Node, Value, Variable, compact, full
from .dead_code import eliminate_dead_code
from .loops import with_totals_from_zero
from .numbering import NumberedGraph
from .repeats import Repetition, find_repetitions
from .stacks import Regions, take_rows

Column = tuple[Variable, ...]

_LEAST_NODES = 256
# Fewer pieces of an assembled array than this are copied one by one.
_LEAST_PIECES = 8
# Pieces of more bytes than this are copied one by one too, unless they form a single region. For
# them a copy is faster than a scatter.
_MOST_SCATTERED = 1024


def roll_loops(graph: Graph) -> Graph:
    """The graph with its repetitions rolled into scans, also inside the bodies of loops and
    branches."""
    nodes = tuple(
        [n.with_bodies(roll_loops) if n.primitive.multiple_results else n for n in graph.nodes]
    )
    if nodes != graph.nodes:
        graph = Graph(graph.inputs, nodes, graph.outputs)
    if len(nodes) < _LEAST_NODES:
        return graph
    numbered = NumberedGraph(graph)
    repetitions = find_repetitions(numbered)
    if not repetitions:
        return graph
    roller = _Roller(numbered)
    graph = eliminate_dead_code(roller.rolled(graph, repetitions))
    nodes = tuple(
        part
        for node in graph.nodes
        for part in (with_totals_from_zero(node) if roller.made(node) else [node])
    )
    return Graph(graph.inputs, nodes, graph.outputs)


@dataclass(frozen=True, eq=False)
class _FailureOfStep:
    """Makes the error of a rolled check whose steps raise different errors. The step's number is
    passed as the check's last detail."""

    failures: tuple[Callable[..., BaseException], ...]

    def __call__(self, *details: np.generic) -> BaseException:
        return self.failures[int(details[-1])](*details[:-1])


@dataclass(eq=False)
class _Rolled:
    """A repetition that has become a loop, with a stack for each result of a step."""

    repetition: Repetition
    first: int  # the number of its first variable
    width: int  # the results of a step
    stacks: list[Value] = field(default_factory=list)


class _Roller:
    """Records the graph again, with a scan in place of each repetition."""

    def __init__(self, numbered: NumberedGraph) -> None:
        self.numbered = numbered
        self._known: dict[Variable, Value] = {}
        self._loops: list[_Rolled] = []
        self._step_counts: set[Variable] = set()  # each new loop's first result

    def rolled(self, graph: Graph, repetitions: list[Repetition]) -> Graph:
        nodes, position = self.numbered.nodes, 0
        with BodyBuilder() as builder:
            self._known = {variable: builder.new_input(variable) for variable in graph.inputs}
            for repetition in repetitions:
                self._copy(builder, nodes[position : repetition.start])
                self._loop(builder, repetition)
                position = repetition.end
            self._copy(builder, nodes[position:])
            return builder.finish([self.value(variable) for variable in graph.outputs])[0]

    def _copy(self, builder: BodyBuilder, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.primitive is P.assemble_p and len(node.inputs) >= _LEAST_PIECES:
                results = [self._assembled(node)]
            else:
                results = _recorded(builder, node, [self.value(v) for v in node.inputs])
            self._known.update(zip(node.outputs, results, strict=True))

    def _loop(self, builder: BodyBuilder, repetition: Repetition) -> None:
        first, second = self.numbered.first_result[
            [repetition.start, repetition.start + repetition.period]
        ].tolist()
        loop, variables = _Rolled(repetition, first, second - first), self.numbered.variables
        with BodyBuilder() as inner:
            step = _BodyRecorder(self, loop, inner)
            body = step.body()
        starts = [variables[first + result - lag * loop.width] for result, lag in step.carries]
        operands = [
            full((), repetition.steps, INT64),
            *map(self.value, (*step.consts, *starts)),
            *[stack() for _, stack in step.rows],
        ]
        params = scan_params(body, len(step.consts), len(starts), ScanOptions(repetition.steps))
        steps, *results = builder.add_node(scan_p, operands, params)
        self._step_counts.add(steps.variable)
        for (result, lag), final in zip(step.carries, results, strict=False):
            self._known[variables[first + result + (repetition.steps - lag) * loop.width]] = final
        loop.stacks = results[len(starts) :]
        self._loops.append(loop)

    def made(self, node: Node) -> bool:
        """Whether `node` is one of the new loops."""
        return node.primitive is scan_p and node.outputs[0] in self._step_counts

    def origin(self, variable: Variable) -> tuple[_Rolled, int, int] | None:
        """The loop that makes `variable`, which of a step's results it is, and at which step."""
        number = self.numbered.numbers.get(variable, -1)
        after = bisect.bisect_right(self._loops, number, key=lambda loop: loop.first)
        if after == 0:
            return None
        loop = self._loops[after - 1]
        step, result = divmod(number - loop.first, loop.width)
        return (loop, result, step) if step < loop.repetition.steps else None

    def value(self, variable: Variable) -> Value:
        """The new graph's value for an old variable. Views and rows of stacks are recorded on first
        use."""
        if variable.constant is not None:
            return variable.constant
        if variable not in self._known:
            if view := self.numbered.views.get(variable):
                (self._known[variable],) = view.apply([self.value(view.inputs[0])])
            else:
                origin = self.origin(variable)
                assert origin is not None
                loop, result, step = origin
                self._known[variable] = P.take_row(loop.stacks[result], step)
        return self._known[variable]

    def stacked(self, column: Column) -> Value:
        """The variables of a column, which must not be views, as one stack."""
        if column[0].constant is not None:
            return _stacked_constants(column)
        pieces = []
        pairs = zip(column, map(self.origin, column), strict=True)
        for source, group in itertools.groupby(pairs, lambda pair: pair[1] and pair[1][:2]):
            if source is None:
                pieces += [P.reshape(self.value(v), (1, *v.shape)) for v, _ in group]
            else:
                loop, result = source
                steps = [origin[2] for _, origin in group if origin]
                pieces.append(take_rows(loop.stacks[result], steps))
        return P.concatenate(pieces, 0)

    def _assembled(self, node: Node) -> Value:
        """An `assemble` node with many pieces, such as a list of a loop's states. Pieces that are
        the rows of one stack are written in one operation."""
        shape, places = node.params["shape"], node.params["regions"]
        groups: dict[Hashable, list[tuple[Variable, P.Region]]] = defaultdict(list)
        for piece, place in zip(node.inputs, places, strict=True):
            key = self._stack_key(piece)
            groups[key and (key, *[r.step for r in place])].append((piece, place))
        pieces: list[tuple[P.Region, Value]] = []
        scattered = []
        for key, group in groups.items():
            column, own = zip(*group, strict=True)
            if not key or len(group) < _LEAST_PIECES or not (regions := Regions.of(own)).starts:
                pieces += zip(own, map(self.value, column), strict=True)
            elif joined := regions.joined(stack := self._stacked_views(column)):
                pieces.append(joined)
            elif column[0].nbytes <= _MOST_SCATTERED:
                scattered.append((regions, stack))
            else:
                pieces += zip(own, map(self.value, column), strict=True)
        result = full(shape, 0, node.outputs[0].dtype)
        if pieces:
            result = P.assemble(shape, *zip(*pieces, strict=True))
        for regions, stack in scattered:
            disjoint, _ = P.regions.coverage(shape, places)
            result = regions.scatter("set" if disjoint else "add", result, stack)
        return result

    def _stack_key(self, variable: Variable) -> Hashable:
        """A key that is equal for constants of one type, and for the same views of the rows of one
        stack. It is None for other variables."""
        if view := self.numbered.views.get(variable):
            source = self._stack_key(view.inputs[0])
            return source and (source, view.primitive, *view.params.values())
        if variable.constant is not None:
            return variable.shape, variable.dtype
        origin = self.origin(variable)
        return origin and origin[:2]

    def _stacked_views(self, column: Column) -> Value:
        views = self.numbered.views
        if column[0] not in views:
            return self.stacked(column)
        source = self._stacked_views(tuple([views[variable].inputs[0] for variable in column]))
        view = views[column[0]]
        return batch_all(lambda row: view.apply([row]), [source], [True], len(column))[0]


class _BodyRecorder:
    """Records a loop's body, and notes the constants, carries and stacks that it needs. The stacks
    are noted as functions, since they must be recorded afterwards in the outer graph."""

    def __init__(self, roller: _Roller, loop: _Rolled, builder: BodyBuilder) -> None:
        self._roller, self._numbered = roller, roller.numbered
        self._loop, self._builder = loop, builder
        self.consts: dict[Variable, Value] = {}
        # Keyed by the result's position in a step, and by how many steps ago it was computed.
        self.carries: dict[tuple[int, int], Value] = {}
        self.rows: list[tuple[Value, Callable[[], Value]]] = []
        self._results: list[Value] = []
        self._columns: dict[Column, Value] = {}

    def body(self) -> Graph:
        """The body, which gives a row for every result of a step. Dead code elimination later drops
        those that nothing reads."""
        start, period, steps = repetition = self._loop.repetition
        for position in range(start, start + period):
            nodes = self._numbered.nodes[position : repetition.end : period]
            node, values = nodes[0], self._operands(nodes)
            if node.primitive is P.check_p and any(n.params != node.params for n in nodes):
                failure = _FailureOfStep(tuple(n.params["failure"] for n in nodes))
                node = Node(P.check_p, (), (), {"failure": failure})
                values.append(self._constant_rows(np.arange(steps, dtype=INT64)))
            self._results += _recorded(self._builder, node, values)
        after = [
            self._results[result] if lag == 1 else self.carries[result, lag - 1]
            for result, lag in self.carries
        ]
        graph, _ = self._builder.finish([*after, *self._results])
        inputs = [*self.consts.values(), *self.carries.values(), *[row for row, _ in self.rows]]
        return Graph(tuple(value.variable for value in inputs), graph.nodes, graph.outputs)

    def _operands(self, nodes: Sequence[Node]) -> list[Value]:
        return [self._read(column) for column in zip(*[node.inputs for node in nodes], strict=True)]

    def _read(self, column: Column) -> Value:
        if column not in self._columns:
            self._columns[column] = self._resolved(column)
        return self._columns[column]

    def _resolved(self, column: Column) -> Value:
        """The body's value for a column: a view, a result of this step, a carry, a constant, or a
        row of a stack."""
        first, loop = column[0], self._loop
        if first in self._numbered.views:
            return self._view([self._numbered.views[variable] for variable in column])
        if (last := self._numbered.numbers.get(column[-1], -1)) >= loop.first:
            step, result = divmod(last - loop.first, loop.width)
            lag = loop.repetition.steps - 1 - step
            for age in range(1, lag + 1):
                if (result, age) not in self.carries:
                    self.carries[result, age] = self._builder.new_input(first)
            return self.carries[result, lag] if lag else self._results[result]
        if _is_uniform(column):
            return self._const(first) if first.constant is None else self._constant(first.constant)
        if first.constant is not None:
            return self._constant_rows(_stacked_constants(column))
        if producers := self._recomputable(column):
            return _recorded(self._builder, producers[0], self._operands(producers))[0]
        return self._row(first, partial(self._roller.stacked, column))

    def _const(self, variable: Variable) -> Value:
        self.consts[variable] = self._builder.new_input(variable)
        return self.consts[variable]

    def _constant(self, array: np.ndarray) -> Value:
        """A constant array becomes an operand of the loop, so that row blocking can slice it. A
        single number stays in the body."""
        if compact(array).size <= 1:
            return array
        data, axes = _without_broadcast_axes(array, 0)
        return P.broadcast(self._const(Variable(data.shape, data.dtype, data)), array.shape, axes)

    def _row(self, like: Variable | ArrayType, stack: Callable[[], Value]) -> Value:
        self.rows.append((self._builder.new_input(like), stack))
        return self.rows[-1][0]

    def _constant_rows(self, stack: np.ndarray) -> Value:
        """The body's row of a constant stack. Its broadcast axes are removed outside the loop and
        restored in the body, where the simplifier can use them."""
        data, axes = _without_broadcast_axes(stack, 1)
        row = self._row(ArrayType(data.shape[1:], data.dtype), lambda: data)
        return P.broadcast(row, stack.shape[1:], [axis - 1 for axis in axes])

    def _view(self, views: list[Node]) -> Value:
        sources = tuple([view.inputs[0] for view in views])
        if views[0].primitive is P.slice_p:
            regions = Regions.of([view.params["region"] for view in views])
            if regions.even_spacing and _is_uniform(sources):
                source = partial(self._roller.value, sources[0])
                return self._row(views[0].outputs[0], lambda: regions.view(source()))
            if regions.starts:
                indices = [self._constant_rows(index) for index in regions.indices()]
                return regions.gather(self._read(sources), indices)
        return views[0].apply([self._read(sources)])[0]

    def _recomputable(self, column: Column) -> list[Node] | None:
        """The nodes of an earlier loop that computed the column, if recomputing them beats stacking
        their results. They must be cheap and elementwise. At most one of their operands may vary,
        and it must come from the same step and be no larger."""
        numbered, origins = self._numbered, list(map(self._roller.origin, column))
        if origins[0] is None or len({origin and origin[:2] for origin in origins}) > 1:
            return None
        numbers = [numbered.numbers[variable] for variable in column]
        positions = np.searchsorted(numbered.first_result, numbers, "right") - 1
        producers = [numbered.nodes[position] for position in positions.tolist()]
        if not producers[0].primitive.cheap or not producers[0].primitive.elementwise:
            return None
        pairs = zip(producers[0].inputs, producers[-1].inputs, strict=True)
        varying = {one for one, other in pairs if one is not other and one.constant is None}
        loop, _, step = origins[0]
        for variable in varying:
            origin = self._roller.origin(variable)
            if origin is None or origin[::2] != (loop, step):
                return None
            if numbered.variables[numbered.numbers[variable]].nbytes > column[0].nbytes:
                return None
        return producers if len(varying) <= 1 else None


def _without_broadcast_axes(array: np.ndarray, first: int) -> tuple[np.ndarray, list[int]]:
    """`array` without its broadcast axes from `first` on, and those axes."""
    axes = [i for i in range(first, array.ndim) if array.shape[i] and array.strides[i] == 0]
    return array[tuple(0 if i in axes else slice(None) for i in range(array.ndim))], axes


def _is_uniform(column: Column) -> bool:
    return column.count(column[0]) == len(column)


def _recorded(builder: BodyBuilder, node: Node, values: Sequence[Value]) -> list[Value]:
    result = builder.add_node(node.primitive, values, node.params)
    return result if node.primitive.multiple_results else [result]


def _stacked_constants(column: Column) -> np.ndarray:
    arrays = [variable.constant for variable in column if variable.constant is not None]
    parts = list(map(compact, arrays))
    alike = len({part.shape for part in parts}) == 1
    stack = np.array(parts if alike else arrays, column[0].dtype)
    return np.broadcast_to(stack, (len(column), *column[0].shape))
