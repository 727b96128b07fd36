"""Lowers a graph to steps. `_LOWERINGS`, at the end, says how each primitive that is not fused
runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np

from ... import _primitives as P
from ..._control import cond_p, scan_p
from ..._core import Graph, Node, Primitive, Variable, is_differentiable, type_of
from ..._core.errors import GraphError
from ..._passes import Scan, fuse
from ..._primitives.barrier import barrier_p
from . import elementwise, linalg, sorting
from .fused import lower_fused
from .indexing import lower_gather, lower_scatter
from .interruption import last_interruptible_group
from .launches import PARALLEL_CYCLES, cumulative_launch
from .memory import Buffer, Ref, allocate
from .placement import lower_assemble, place_results
from .recurrences import is_recurrence, lower_recurrence
from .scope import Context, LoweringScope, is_native_dtype
from .stacked_carries import take_stacked_carries
from .steps import BranchStep, Check, HostCall, LoopStep, Step, estimated_cycles, walk


def has_kernel(node: Node) -> bool:
    """Whether native code can run the node. If not, it becomes a host call to its NumPy rule."""
    primitive = node.primitive
    if primitive.view or primitive in (scan_p, cond_p, P.check_p, barrier_p):
        return True
    if primitive in (P.real_p, P.imag_p, P.complex_p):
        return is_differentiable(node.inputs[0].dtype)
    if primitive in linalg.LOWERINGS:
        return linalg.fits_lapack(node)
    dtypes = [variable.dtype for variable in node.inputs]
    if not all(map(is_native_dtype, [*dtypes, *(variable.dtype for variable in node.outputs)])):
        return False
    if primitive.elementwise:
        return elementwise.supports(primitive.name, dtypes, node.params)
    if primitive is P.argsort_p:
        return node.inputs[0].shape[node.params["axis"]] <= sorting.LONGEST
    if primitive is P.contract_p:
        return dtypes[0].kind != "b"
    return primitive.reduces is not None or primitive in _LOWERINGS


def _is_native(node: Node) -> bool:
    """Whether the node runs to its end without entering Python, where a host call or a signal
    handler may raise. A loop never does, since it may poll for signals."""
    nodes = [node, *(inner for body in node.bodies.values() for inner in body.walk())]
    return all(has_kernel(inner) and inner.primitive is not scan_p for inner in nodes)


def lower(
    context: Context,
    graph: Graph,
    inputs: Sequence[Ref],
    outputs: Sequence[Ref],
    reused: Collection[Buffer] = (),
    atomic: bool = False,
    invariant: dict[Variable, list[Step]] | None = None,
) -> list[Step]:
    """The steps that compute `outputs` from `inputs`.

    An output in one of the `reused` buffers overwrites an input. If `atomic`, that happens only
    after everything that can fail or be interrupted, and `context.interruptible` is set to say
    where. `LoweringScope` explains `invariant`.
    """
    pairs = list(zip(graph.outputs, outputs, strict=True))
    for variable, ref in (*zip(graph.inputs, inputs, strict=True), *pairs):
        # The rows of a loop have no size of their own that the table could check.
        if type_of(variable) != type_of(ref):
            raise GraphError(f"a body expects {type_of(variable)}, but gets {type_of(ref)}")
    late = [variable for variable, ref in pairs if ref.buffer in reused] if atomic else []
    schedule = fuse(graph, _is_native, late)
    # An input that is returned unchanged is copied out first, so that its buffer may be overwritten
    # afterwards.
    own = set(graph.inputs)
    early = [p for p in pairs if schedule.source(p[0]) in own and p[1].buffer not in reused]
    pairs = [p for p in pairs if schedule.source(p[0]) not in own or p[1].buffer in reused]
    last_interruptible = last_interruptible_group(schedule, late) if atomic else -1
    results = [variable for variable, _ in pairs]
    scope = LoweringScope(context, schedule, results, reused, last_interruptible, invariant or {})
    for variable, ref in zip(graph.inputs, inputs, strict=True):
        scope.define(variable, ref)
    for variable, ref in early:
        scope.copy(scope.ref(variable), ref)
    place_results(scope, pairs, has_kernel)
    for group in schedule.groups:
        scope.position = group.position
        node = group.nodes[0]
        if group.shape is not None:
            lower_fused(scope, group)
        else:
            (_LOWERINGS[node.primitive] if has_kernel(node) else _host_call)(scope, node)
        if group.position == last_interruptible:
            context.interruptible = len(scope.steps)
    _finish(scope, [(scope.ref(variable), ref) for variable, ref in pairs], reused)
    return scope.steps


def _finish(scope: LoweringScope, moves: list[tuple[Ref, Ref]], reused: Collection[Buffer]) -> None:
    """Copy the results that are not yet in place. It is a parallel move: a source that may be
    overwritten goes through a temporary."""
    staged = []
    for source, result in moves:
        if source != result and source.buffer in reused:
            scope.copy(source, source := allocate(source))
        staged.append((source, result))
    for source, result in staged:
        scope.copy(source, result)


def _update(scope: LoweringScope, node: Node) -> None:
    update = scope.ref(node.inputs[1])
    result = scope.overwritable(node.inputs[0], node.outputs[0], [update])
    scope.copy(update, result.sliced(node.params["region"]))
    scope.define(node.outputs[0], result)


def _cumulative(scope: LoweringScope, node: Node) -> None:
    source = scope.ref(node.inputs[0])
    result = scope.destination(node.outputs[0], source.unit_axis)
    scope.steps.append(cumulative_launch(scope.target, source, result, **node.params))
    scope.define(node.outputs[0], result)


def _part(scope: LoweringScope, node: Node) -> None:
    """The real or the imaginary part. It is copied, so that later kernels read contiguous
    elements."""
    source = scope.ref(node.inputs[0]).parts()[node.primitive is P.imag_p]
    scope.copy(source, _results(scope, node.outputs)[0])


def _complex(scope: LoweringScope, node: Node) -> None:
    (variable,) = node.outputs
    scope.define(variable, result := scope.destination(variable))
    for part, place in zip(node.inputs, result.parts(), strict=True):
        scope.copy(scope.ref(part), place)


def _check(scope: LoweringScope, node: Node) -> None:
    scope.steps.append(Check(list(map(scope.ref, node.inputs)), node.params["failure"]))


def _barrier(scope: LoweringScope, node: Node) -> None:
    for operand, result in zip(node.inputs, node.outputs, strict=True):
        scope.define(result, scope.ref(operand))


def _results(scope: LoweringScope, variables: Sequence[Variable]) -> list[Ref]:
    for variable in variables:
        scope.define(variable, scope.destination(variable, scope.context.lane_axes.get(variable)))
    return list(map(scope.ref, variables))


def _host_call(scope: LoweringScope, node: Node) -> None:
    primitive, params = node.primitive, node.params

    def call(*arrays: np.ndarray) -> Sequence[np.ndarray]:
        result = primitive.evaluate(*arrays, **params)
        return result if primitive.multiple_results else [result]

    refs = [*map(scope.ref, node.inputs), *_results(scope, node.outputs)]
    name = f"{primitive.name} ({params['name']})" if "name" in params else primitive.name
    scope.steps.append(HostCall(refs, len(node.outputs), call, name))


def _cond(scope: LoweringScope, node: Node) -> None:
    predicate, *operands = map(scope.ref, node.inputs)
    results = _results(scope, node.outputs)
    if_true, if_false = (
        lower(scope.context, node.params[name], operands, results)
        for name in ("if_true", "if_false")
    )
    scope.steps.append(BranchStep([predicate], if_true, if_false))


def _scan(scope: LoweringScope, node: Node) -> None:
    scan, context, params = Scan.of(node), scope.context, node.params
    if is_recurrence(scan, has_kernel) and not scope.schedule.uses[scan.steps]:
        lower_recurrence(scope, scan)
        return
    stacked = take_stacked_carries(scope, scan)
    operands = list(map(scope.ref, scan.node().inputs))
    readers = Counter(ref.buffer for ref in operands)
    carries = []
    for (start, _), (final, _) in zip(scan.carried_in, scan.carried_out, strict=True):
        # The loop must not write where it also reads another operand.
        own = scope.ref(start)
        target = scope.placements.get(final, own)
        shared = [ref for ref in (own, target) if readers[ref.buffer] > (ref.buffer is own.buffer)]
        carries.append(scope.overwritable(start, final, shared))
        scope.define(final, carries[-1])
    stacks_in = [scope.ref(outer) for outer, _ in scan.rows_in]
    stacks_out = _results(scope, [outer for outer, _ in scan.rows_out])
    if params["padded"] and not scan.runs_every_step:
        for stack in stacks_out:
            scope.fill(stack)
    loop = LoopStep(params["length"], context.new_slots(3), [], [], reverse=params["reverse"])
    if not scan.runs_every_step:
        loop.count = operands[0]
        loop.proceed = carries[0] if params["conditional"] else None
    if scope.schedule.uses[scan.steps]:
        (loop.taken,) = _results(scope, [scan.steps])

    def row(stack: Ref) -> Ref:
        if stack.shape[0] != loop.length:
            raise GraphError(f"a loop of {loop.length} steps has {stack.shape[0]} rows")
        loop.rows.append((Buffer(None, context.new_slots(1)), stack))
        return Ref(loop.rows[-1][0], 0, stack.shape[1:], stack.strides[1:], stack.dtype)

    inputs = [*operands[1 : 1 + len(scan.consts)], *carries, *map(row, stacks_in)]
    outputs = [*carries, *map(row, stacks_out)]
    inputs += [row(carry.before[1]) for carry in stacked]
    outputs += [row(carry.after[1]) for carry in stacked]
    body = scan.body()
    body = Graph(
        (*body.inputs, *[carry.before[0] for carry in stacked]),
        body.nodes,
        (*body.outputs, *[carry.after[0] for carry in stacked]),
    )
    invariant = {inner: scope.steps_for(outer) for outer, inner in scan.consts}
    reused = {ref.buffer for ref in carries}
    loop.body = lower(context, body, inputs, outputs, reused, invariant=invariant)
    loop.parallel = (
        not (carries or stacked or loop.count or loop.taken)
        and loop.length > 1
        and estimated_cycles([loop]) >= PARALLEL_CYCLES
        and not any(isinstance(step, Check | HostCall) for step in walk(loop.body))
    )
    scope.steps.append(loop)


# Elementwise primitives, reductions and products are fused, and views are strides.
_LOWERINGS: dict[Primitive, Callable[[LoweringScope, Node], None]] = {
    P.assemble_p: lower_assemble,
    P.fold_p: lower_assemble,
    P.update_p: _update,
    P.gather_p: lower_gather,
    P.scatter_p: lower_scatter,
    P.cumulative_p: _cumulative,
    P.real_p: _part,
    P.imag_p: _part,
    P.complex_p: _complex,
    P.argsort_p: sorting.lower_argsort,
    P.check_p: _check,
    barrier_p: _barrier,
    cond_p: _cond,
    scan_p: _scan,
    **linalg.LOWERINGS,
}
