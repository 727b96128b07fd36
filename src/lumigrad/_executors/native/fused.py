"""Lowers a fused group of nodes to a kernel launch."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import _primitives as P
from ..._core import Node, Variable
from ..._passes import Group, product_sizes
from .indexing import add_gather, add_scatter
from .kernels import Formula, StoreOp, Term
from .launches import loop_launches
from .memory import Ref
from .scope import LoweringScope, literal_of
from .tiling import TRANSPOSE_CYCLES, product_launch, vector_label


def lower_fused(scope: LoweringScope, group: Group) -> None:
    """Choose the group's vector axis, find memory for its operands and results, and add its launch
    to the scope."""
    product, gathers, scatter = group.product, group.gathers, group.scatter
    nodes = [node for node in group.nodes if node not in (product, scatter, *gathers)]
    made = {variable for node in group.nodes for variable in node.outputs}
    inputs = [v for v in dict.fromkeys(v for node in nodes for v in node.inputs) if v not in made]
    loaded = [variable for variable in inputs if literal_of(variable) is None]
    reductions = {node.outputs[0]: node for node in nodes if node.primitive.reduces}
    full_size = [variable for variable in group.outputs if variable not in reductions]
    assert group.shape is not None
    axis = (
        len(group.shape) - 1
        if gathers or scatter
        else _vector_axis(scope, group, loaded, full_size)
    )
    factors: list[Ref] = []
    if product:
        labels = product.params["labels"]
        label = _product_label(scope, product, axis, loaded, full_size)
        for factor, own in zip(product.inputs, labels, strict=False):
            factors.append(
                scope.contiguous_along(factor, own.index(label) if label in own else None)
            )
        axis = labels.result.index(label) if label in labels.result else axis
    refs = [*factors, *[scope.readable(variable, axis) for variable in loaded]]
    operands = {v: len(factors) + i for i, v in enumerate(loaded)}
    terms, numbers = _terms(scope, group, operands, refs)
    # A result may overwrite an operand that is read at the same positions. A product's factors and
    # a gather's table are read at other positions too, so they get an offset that matches no
    # result.
    aligned = set(operands.values())
    reads = [ref if i in aligned else ref._replace(offset=-1) for i, ref in enumerate(refs)]
    stores = []
    for variable in group.outputs:
        if scatter:
            store, ref = add_scatter(scope, scatter, numbers[scatter.inputs[1]], refs, terms)
        elif reduction := reductions.get(variable):
            kept = P.without(range(len(group.shape)), group.reduced)
            ref = scope.destination(variable, kept.index(axis) if axis in kept else None)
            store = StoreOp(
                numbers[reduction.inputs[0]], len(refs), reduction.primitive.reduces, True
            )
            refs.append(ref.broadcast(group.shape, group.reduced))
        elif (windows := scope.folds.get(variable)) and windows.is_contiguous_along(axis):
            scope.prepare(ref := windows)
            store = StoreOp(numbers[variable], len(refs), "add")
            refs.append(ref)
        else:
            ref = scope.destination(variable, axis, reads)
            store = StoreOp(numbers[variable], len(refs))
            refs.append(ref)
        stores.append(store)
        scope.define(variable, ref)
    formula = Formula(tuple(terms), tuple(stores))
    name = _name(group.nodes)
    if product:
        scope.steps.append(product_launch(scope.target, labels, label, refs, formula, name))
    else:
        scope.steps += loop_launches(
            scope.target, group.shape, group.reduced, axis, refs, formula, name
        )


def _name(nodes: Sequence[Node]) -> str:
    names = list(dict.fromkeys(node.primitive.name for node in nodes))
    return ", ".join(names if len(names) <= 6 else [*names[:4], "...", names[-1]])


def _placed(scope: LoweringScope, variables: Sequence[Variable]) -> list[Ref]:
    """The places that have already been chosen for these results."""
    return [ref for v in variables if (ref := scope.placements.get(v) or scope.folds.get(v))]


def _lane_axis(scope: LoweringScope, group: Group) -> int | None:
    for node in group.nodes:
        variable = node.inputs[0] if node.primitive.reduces else node.outputs[0]
        if variable in scope.context.lane_axes:
            return scope.context.lane_axes[variable]
    return None


def _vector_axis(
    scope: LoweringScope, group: Group, loaded: list[Variable], results: list[Variable]
) -> int | None:
    """The axis to put in the lanes: the layout pass's choice, or else the cheapest for the
    operands' strides."""
    shape = group.shape or ()
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(axes) <= 1:
        return axes[0] if axes else None
    refs = [*map(scope.ref, loaded), *_placed(scope, results)]
    chosen = _lane_axis(scope, group)
    # If all the strides are fixed already and none suits the layout's axis, following it would only
    # add transpositions.
    settled = len(refs) == len(loaded) + len(results)
    if chosen is not None and (not settled or any(ref.strides[chosen] == 1 for ref in refs)):
        return chosen
    lanes = scope.target.vector_bytes // 4

    def cycles(axis: int) -> float:
        # Axes that are contiguous in every operand will be merged, so a short one wastes no lanes.
        length = shape[axis]
        for outer in reversed(range(axis)):
            if all(ref.strides[outer] == ref.strides[axis] * length for ref in refs):
                length *= shape[outer]
        strided = sum(not ref.is_contiguous_along(axis) for ref in refs)
        work = len(group.nodes) + len(refs) + 2 * (axis != axes[-1]) * len(results)
        return work * math.ceil(length / lanes) * lanes / length + 2 * TRANSPOSE_CYCLES * strided

    return min(reversed(axes), key=cycles)


def _product_label(
    scope: LoweringScope,
    product: Node,
    axis: int | None,
    loaded: list[Variable],
    results: list[Variable],
) -> int | None:
    """The label of the product's axis that goes in the lanes."""
    labels = product.params["labels"]
    lanes = scope.target.lanes(product.outputs[0].dtype)
    size = math.prod(product.outputs[0].shape)

    def load_cycles(side: int, along: int) -> float:
        factor = product.inputs[side]
        summed = labels[side][along] not in labels.result
        if summed and scope.ref(factor).strides[along] == 0:
            # The spare lanes of a sum have to be zero in both factors.
            return math.inf
        length, ref = factor.shape[along], scope.ref(factor)
        if length < lanes and ref.strides[along] == 1 and ref.unit_axis != along:
            # Partly filled vectors along a sliding window would load the same elements many times.
            return math.inf
        return (
            scope.elements_to_transpose(factor, along)
            * TRANSPOSE_CYCLES
            * math.ceil(length / lanes)
            / length
        )

    def store_cycles(along: int) -> float:
        transposed = sum(scope.elements_to_transpose(variable, along) for variable in loaded)
        return (transposed + size * len(results) * (along != axis)) * TRANSPOSE_CYCLES / lanes

    sizes = product_sizes(product)
    return vector_label(labels, sizes, lanes, load_cycles, store_cycles)


def _terms(
    scope: LoweringScope, group: Group, operands: dict[Variable, int], refs: list[Ref]
) -> tuple[list[Term], dict[Variable, int]]:
    """The formula's terms, and the index of each variable's term. A gather appends its operands to
    `refs`."""
    terms: list[Term] = []
    numbers: dict[Variable, int] = {}

    def add(
        variable: Variable, name: str, arguments: tuple[int, ...] = (), detail: object = ()
    ) -> None:
        numbers[variable] = len(terms)
        terms.append(Term(name, variable.dtype, arguments, detail))

    def number(variable: Variable) -> int:
        # Loading at the first use keeps few values in registers.
        if variable in operands and variable not in numbers:
            add(variable, "load", (), operands[variable])
        elif variable not in numbers:
            add(variable, "literal", (), literal_of(variable))
        return numbers[variable]

    for node in group.nodes:
        if node.primitive is P.contract_p:
            add(node.outputs[0], "product")
        elif node.primitive is P.gather_p:
            add_gather(scope, node, refs, terms)
            numbers[node.outputs[0]] = len(terms) - 1
        elif node.primitive.reduces:
            number(node.inputs[0])
        elif node is not group.scatter:
            arguments = tuple([number(variable) for variable in node.inputs])
            add(node.outputs[0], node.primitive.name, arguments, tuple(node.params.items()))
    return terms, numbers
