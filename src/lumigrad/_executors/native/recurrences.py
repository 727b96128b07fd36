"""Lowers a loop over scalars to one kernel. Launching a kernel on each step would take several
times as long as the step's arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable

from ... import _primitives as P
from ..._core import Node, Variable
from ..._passes import Scan
from .kernels import Formula, RecurrenceKernel, StoreOp, Term
from .launches import axes_of, operand_layouts
from .memory import Ref
from .scope import LoweringScope, is_native_dtype, literal_of
from .steps import Launch

_MOST_NODES = 400
# Nothing can interrupt the kernel, so a longer loop runs step by step.
_MOST_OPERATIONS = 1 << 25
_VIEWS = (P.slice_p, P.reshape_p, P.transpose_p, P.broadcast_p)


def is_recurrence(scan: Scan, has_kernel: Callable[[Node], bool]) -> bool:
    """Whether the loop has a fixed length, carries only scalars, and does only elementwise work on
    scalars."""
    results = [inner for _, inner in scan.carried_out + scan.rows_out]
    results += [variable for node in scan.nodes for variable in node.outputs]
    return (
        scan.runs_every_step
        and bool(scan.carried_in)
        and len(scan.nodes) <= _MOST_NODES
        and 0 < scan.params["length"] * len(scan.nodes) <= _MOST_OPERATIONS
        and all(math.prod(v.shape) == 1 and is_native_dtype(v.dtype) for v in results)
        and all(
            node.primitive in _VIEWS or (node.primitive.elementwise and has_kernel(node))
            for node in scan.nodes
        )
    )


def lower_recurrence(scope: LoweringScope, scan: Scan) -> None:
    length = scan.params["length"]
    # Each input of the body: its array at the first step, and how far that moves with a step.
    sources = {inner: (scope.ref(outer), 0) for outer, inner in scan.consts + scan.carried_in}
    sources.update((inner, _first_row(scope.ref(outer), scan)) for outer, inner in scan.rows_in)
    refs: list[Ref] = []
    terms: list[Term] = []
    numbers: dict[Variable, int] = {}

    def operand(element: Ref, stride: int) -> int:
        refs.append(element.viewed((length,), (stride,)))
        return len(refs) - 1

    def source(variable: Variable) -> tuple[Ref, int]:
        return sources.get(variable) or (scope.ref(variable), 0)

    def define(variable: Variable, term: Term) -> None:
        numbers[variable] = len(terms)
        terms.append(term)

    def number(variable: Variable) -> int:
        if variable not in numbers:
            if (literal := literal_of(variable)) is not None:
                define(variable, Term("literal", variable.dtype, (), literal))
            else:
                define(variable, Term("load", variable.dtype, (), operand(*source(variable))))
        return numbers[variable]

    carried = tuple([number(inner) for _, inner in scan.carried_in])
    for node in scan.nodes:
        (result,), first = node.outputs, node.inputs[0]
        if node.primitive.elementwise:
            arguments, params = tuple(map(number, node.inputs)), tuple(node.params.items())
            define(result, Term(node.primitive.name, result.dtype, arguments, params))
        elif math.prod(first.shape) == 1:
            numbers[result] = number(first)
        else:  # one element of a larger operand
            whole, stride = source(first)
            sources[result] = whole.sliced(node.params["region"]), stride
    stores = []
    for is_carry, pairs in ((True, scan.carried_out), (False, scan.rows_out)):
        for outer, inner in pairs:
            scope.define(outer, result_ref := scope.destination(outer))
            place = (result_ref, 0) if is_carry else _first_row(result_ref, scan)
            stores.append(StoreOp(number(inner), operand(*place), reduces=is_carry))
    formula = Formula(tuple(terms), tuple(stores))
    kernel = RecurrenceKernel(
        (length,), operand_layouts(refs, axes_of((length,), refs)), formula, carried
    )
    scope.steps.append(Launch(kernel, refs, "scalar loop", length * formula.cost, in_order=True))


def _first_row(stack: Ref, scan: Scan) -> tuple[Ref, int]:
    """The row of `stack` that the first step uses, and the stride from one step's row to the
    next."""
    stride = stack.strides[0]
    last = scan.params["reverse"] * (stack.shape[0] - 1)
    row = stack.viewed(stack.shape[1:], stack.strides[1:], last * stride)
    return row, -stride if scan.params["reverse"] else stride
