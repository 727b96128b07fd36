"""The level that writes primitives into a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .advice import concretization_error
from .coincidences import Coincidences
from .devices import DeviceLevel
from .graph import Graph, Node, Variable
from .levels import Level, PrimitiveParams, Results, Tracer, Value, active, escaped_error
from .primitive import Primitive
from .types import Typed, compact, type_of


class GraphTracer(Tracer):
    """Stands for a variable of the graph that is being recorded."""

    __slots__ = ("variable",)
    level: GraphBuilder

    def __init__(self, level: GraphBuilder, variable: Variable) -> None:
        self.level = level
        self.variable = variable
        self.shape = variable.shape
        self.dtype = variable.dtype

    @property
    def device(self) -> DeviceLevel | None:
        return self.level.devices.get(self.variable)

    def concrete(self, use: str) -> np.ndarray:
        return self.level.concrete(self, use)

    def peek(self) -> np.ndarray | None:
        return self.level.peek(self)


class GraphBuilder(Level):
    """Records primitives. A pure node that is already there is shared, not added again."""

    # Equal constants up to this many elements become one variable.
    shared_constant_size: float = float("inf")

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Variable] = []
        self.nodes: list[Node] = []
        # Where the variables that are not on the CPU are. Only a tape keeps track.
        self.devices: dict[Variable, DeviceLevel] = {}
        self._captured: dict[Tracer, Variable] = {}  # the outer levels' tracers that were read
        self._constants: dict[Hashable, Variable] = {}
        self._results: dict[Hashable, Results] = {}  # of the pure nodes, for sharing
        # Result types by operand types, since a long loop repeats a few signatures.
        self._inferred: dict[Hashable, Any] = {}
        self._coincidences = Coincidences()

    def __exit__(self, *exception: object) -> None:
        # These tracers point back here, and the cycle would keep every activation alive.
        self._results.clear()
        super().__exit__(*exception)

    def new_input(self, like: Typed) -> GraphTracer:
        """An input with the shape and dtype of `like`."""
        self.inputs.append(Variable(like.shape, like.dtype))
        return GraphTracer(self, self.inputs[-1])

    def variable(self, value: Value) -> Variable:
        """The graph's variable for a constant, a tracer of this level or an outer level's
        tracer."""
        if not isinstance(value, Tracer):
            return self._constant(np.asarray(value))
        if isinstance(value, GraphTracer) and value.level is self:
            return value.variable
        if value.level.finished:
            raise escaped_error("a recorded function's result")
        if value not in self._captured:
            self._captured[value] = Variable(value.shape, value.dtype)
        return self._captured[value]

    def _constant(self, array: np.ndarray) -> Variable:
        data = compact(array)
        key: Hashable = id(array)
        if data.size <= self.shared_constant_size:
            key = (array.dtype, array.shape, data.shape, data.tobytes())
        variable = self._constants.get(key)
        if variable is None:
            variable = self._constants[key] = Variable(array.shape, array.dtype, array)
        return variable

    def process(
        self, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
    ) -> Results:
        if primitive.stage is not None:
            return primitive.stage(self, values, params)
        return self.add_node(primitive, values, params)

    def add_node(
        self, primitive: Primitive, values: Sequence[Value], params: PrimitiveParams
    ) -> Results:
        """Record one operation, or reuse an equal one, and give its results as tracers."""
        inputs = tuple([self.variable(value) for value in values])
        key = (primitive, frozenset(inputs) if primitive.commutative else inputs, *params.items())
        known = self._results.get(key)
        may_share = len(inputs) != 2 or self._coincidences.allows_sharing(
            primitive, inputs[0], inputs[1], known is not None
        )
        if may_share and known is not None:
            return list(known) if primitive.multiple_results else known
        signature = (primitive, *[(v.shape, v.dtype) for v in inputs], *params.items())
        inferred = self._inferred.get(signature)
        if inferred is None:
            inferred = self._inferred[signature] = primitive.infer(*map(type_of, inputs), **params)
        if not primitive.multiple_results:
            tracer = GraphTracer(self, Variable(*inferred))
            self.nodes.append(Node(primitive, inputs, (tracer.variable,), params))
            if not primitive.effect:
                self._results[key] = tracer
            return tracer
        outputs = tuple([Variable(*result) for result in inferred])
        self.nodes.append(Node(primitive, inputs, outputs, params))
        tracers = [GraphTracer(self, variable) for variable in outputs]
        if not primitive.has_effect(params):
            self._results[key] = tuple(tracers)
        return tracers

    def finish(self, outputs: Sequence[Value]) -> tuple[Graph, list[Value]]:
        """The graph, and the outer tracers that it read, which are its leading inputs."""
        results = tuple([self.variable(value) for value in outputs])
        graph = Graph((), tuple(self.nodes), results).pruned()
        read = {v for node in graph.nodes for v in node.inputs}.union(results)
        captured = {tracer: v for tracer, v in self._captured.items() if v in read}
        return Graph((*captured.values(), *self.inputs), graph.nodes, results), list(captured)

    def concrete(self, tracer: GraphTracer, use: str) -> np.ndarray:
        raise concretization_error(
            use,
            "needs a real value, but the body of lg.scan, lg.cond or lg.while_loop, like the "
            "function of lg.odeint, is traced once for all values",
            "Use np.where or lg.cond to branch, lg.while_loop to loop, and "
            "ops.gather(table, index) to index a plain array.",
        )

    def peek(self, tracer: GraphTracer) -> np.ndarray | None:
        return None


class BodyBuilder(GraphBuilder):
    """Records a graph that may run many times or never."""

    is_body = True


class TapeBuilder(GraphBuilder):
    """Records a whole call for replay, and is always the outermost level. `_tape` implements it."""

    def capture(self, array: np.ndarray) -> GraphTracer | None:
        """An input through which each replay reads `array` afresh. None makes it a constant."""
        raise NotImplementedError


def active_tape() -> TapeBuilder | None:
    """The tape that is being recorded, if there is one."""
    levels = active.levels
    return levels[0] if levels and isinstance(levels[0], TapeBuilder) else None


def trace(
    function: Callable[..., Sequence[Value]], types: Sequence[Typed]
) -> tuple[Graph, list[Value]]:
    """Trace a function of values. The graph takes the captured tracers, then its arguments."""
    with BodyBuilder() as builder:
        return builder.finish(function(*[builder.new_input(like) for like in types]))
