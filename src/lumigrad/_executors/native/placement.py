"""Plans where results go before they are lowered, so that fewer have to be copied afterwards."""

from __future__ import annotations

from collections.abc import Callable

from ... import _primitives as P
from ..._core import Node, Variable
from .memory import Ref
from .scope import LoweringScope


def place_results(
    scope: LoweringScope, outputs: list[tuple[Variable, Ref]], has_kernel: Callable[[Node], bool]
) -> None:
    """Work back from the outputs and note in `scope.placements` where each result is wanted, so
    that its producer can write straight there. A layer's gradient, for example, goes directly into
    its part of the flat gradient."""
    schedule = scope.schedule

    def want(variable: Variable, ref: Ref | None) -> None:
        while ref and (view := schedule.views.get(variable)):
            variable = view.inputs[0]
            if view.primitive is P.transpose_p:
                ref = ref.transposed(P.inverse_order(view.params["order"]))
            else:
                ref = ref.reshaped(variable.shape) if view.primitive is P.reshape_p else None
        if ref:
            scope.placements.setdefault(variable, ref)

    for variable, wanted in outputs:
        want(variable, wanted)
    for group in reversed(schedule.groups):
        node = group.nodes[0]
        if node.primitive not in (P.assemble_p, P.fold_p) or not has_kernel(node):
            continue
        result = node.outputs[0]
        ref = scope.placements.get(result)
        inner = scope.context.lane_axes.get(result)
        if ref is None or ref.buffer in scope.reused or not ref.is_contiguous_along(inner):
            ref = scope.new(result)
        scope.define(result, ref)
        parts, disjoint, covering = _parts(node, ref)
        if not (disjoint and covering):
            scope.unfilled.setdefault(ref.buffer, []).append(ref)
        if disjoint:
            for variable, part in zip(node.inputs, parts, strict=True):
                want(variable, part)
        elif node.primitive is P.fold_p and schedule.uses[node.inputs[0]] == 1:
            scope.folds[node.inputs[0]] = parts[0]


def _parts(node: Node, result: Ref) -> tuple[list[Ref], bool, bool]:
    """The views of `result` into which an `assemble` or a `fold` puts its operands; whether they
    are disjoint; and whether they cover `result`."""
    if node.primitive is P.fold_p:
        windows = result.unfolded(node.params["window"])
        return [windows], windows.is_injective, windows.size == result.size
    regions = node.params["regions"]
    return [result.sliced(r) for r in regions], *P.regions.coverage(result.shape, regions)


def lower_assemble(scope: LoweringScope, node: Node) -> None:
    """Lower an `assemble` or a `fold`: copy or add those pieces that their producers did not write
    in place."""
    result = scope.ref(node.outputs[0])
    scope.prepare(result)
    parts, disjoint, _ = _parts(node, result)
    for variable, part in zip(node.inputs, parts, strict=True):
        if scope.ref(variable) != part:
            source = scope.ref(variable) if disjoint else scope.readable(variable, part.unit_axis)
            scope.copy(source, part, None if disjoint else "add")
