"""lg.scan, lg.cond and lg.while_loop: the loop and branch primitives over users' trees."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import _primitives as P
from .._autodiff.boundary import Kind, Layout, Static, extract_values, is_operand, same_static
from .._autodiff.calls import as_pair, require_callable
from .._core import BOOL, Graph, Tracer, Value, trace, trees
from .._core.draws import with_draw_warning
from .._core.errors import (
    NUMERICAL_FAILURES,
    ArgumentError,
    ArgumentTypeError,
    ShapeError,
    mismatch_error,
)
from .._core.typing import ArrayLike, Function, Operand, Tree, TreeT
from .._numpy_api import is_numeric, unwrap
from .branch import cond_values
from .carry import Carry, adopted
from .invariants import hoisted
from .loop import ScanOptions, bind_scan, trace_step

_VALUE_ERRORS = (IndexError, *NUMERICAL_FAILURES)


class LoopError(ArgumentError, RuntimeError, ArithmeticError):
    """A loop or a solver could not reach its end."""


def scan(
    f: Callable[[Tree, Tree], tuple[TreeT, Tree]],
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[TreeT, Tree]:
    """Loop `carry, y = f(carry, x)` over the first axis of `xs`, and stack the `y`s.

    `f` is traced, not run once a step.

    Args:
        f: Returns `(carry, y)`, or `(carry, None)` with nothing to stack. The carry keeps its
            structure and shapes.
        init: The first carry: an array, a number or a tree of them.
        xs: An array of shape (T, ...), or a tree of them. With None, `x` is None.
        length: The number of steps T, which is needed if `xs` has no array.
        reverse: Go from the last row to the first. The `y`s stay in the order of `xs`.

    Returns:
        The last carry, and the `y`s stacked along a new first axis of length T.

    Example:
        >>> print(*lg.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0])))
        6.0 [0. 1. 3.]
    """
    require_callable(f, "lg.scan")
    f = with_draw_warning(f, "lg.scan")
    stacked, inputs = extract_values(xs, "lg.scan: xs", lambda leaf: True)
    loop = ScanOptions(_common_length(stacked, inputs, length), reverse=bool(reverse))
    kinds = tuple(Kind.ARRAY if len(x.shape) > 1 else Kind.SCALAR for x in stacked)
    rows = replace(inputs, slots=kinds)
    carry = Carry(init, "lg.scan: the carry")
    layouts: list[Layout] = []

    def step(state: list[Value], x: list[Value]) -> list[Value]:
        result = as_pair(
            f(carry.layout.rebuild(state), rows.rebuild(x)),
            "lg.scan: f must return (carry, y), or (carry, None) with nothing to stack",
        )
        y, layout = extract_values(result[1], "lg.scan: y")
        layouts.append(layout)
        return [*carry.accept(result[0]), *y]

    body, consts = carry.settle(lambda: trace_step(step, carry.values, stacked))
    outcome = bind_scan(*hoisted(body, consts, loop.length > 0), carry.values, stacked, loop)
    return carry.layout.strong().rebuild(outcome.carry), layouts[-1].strong().rebuild(outcome.ys)


def _common_length(stacked: Sequence[Value], layout: Layout, length: Operand) -> int:
    lengths = {} if length is None else {"length": step_count(length, "lg.scan: length")}
    for position, x in enumerate(stacked):
        if not x.shape:
            raise ShapeError(
                f"{layout.name(position, 'lg.scan: xs')}: expected an array to loop over, got a "
                "scalar. A list counts as a tree: convert it with np.array or np.stack."
            )
        lengths[layout.name(position, "xs")] = x.shape[0]
    if not lengths:
        raise ArgumentError("lg.scan: there is no array in xs to loop over. Pass xs or length.")
    if len(set(lengths.values())) > 1:
        found = "; ".join(f"{size} for {name}" for name, size in lengths.items())
        raise ShapeError(f"lg.scan: expected one length along the first axis, got {found}.")
    return next(iter(lengths.values()))


def step_count(number: Operand, what: str) -> int:
    if not hasattr(number, "__index__") or getattr(number, "dtype", BOOL).kind == "f":
        raise ArgumentTypeError(f"{what}: expected an integer, got {number!r}.")
    count = operator.index(number)
    if not 0 <= count < 2**63:
        raise ArgumentError(f"{what}: expected a number of steps from 0 up, got {count}.")
    return count


def while_loop(
    cond: Callable[[Tree], ArrayLike], body: Callable[[Tree], TreeT], init: Tree, max_steps: int
) -> TreeT:
    """Repeat `state = body(state)` while `cond(state)` holds.

    A gradient costs the steps taken, however large `max_steps` is.

    Args:
        cond: Maps the state to one boolean.
        body: Maps the state to the next, of the same structure and shapes.
        init: The first state: an array, a number or a tree of them.
        max_steps: The most steps to take. If `cond` still holds after them, an error is raised.

    Returns:
        The last state.

    Example:
        >>> print(lg.while_loop(lambda x: x < 100, lambda x: 2 * x, 1.0, max_steps=20))
        128.0
    """
    require_callable(cond, "lg.while_loop")
    require_callable(body, "lg.while_loop")
    cond, body = with_draw_warning(cond, "lg.while_loop"), with_draw_warning(body, "lg.while_loop")
    loop = ScanOptions(step_count(max_steps, "lg.while_loop: max_steps"), conditional=True)
    carry = Carry(init, "lg.while_loop: the state")

    def holds(*state: Value) -> list[Value]:
        return [_predicate(cond(carry.layout.rebuild(state)), "lg.while_loop: cond's result")]

    def step(state: list[Value], _: list[Value]) -> list[Value]:
        after = carry.accept(body(carry.layout.rebuild(state[1:])))
        return [*holds(*after), *after]

    graph, consts = carry.settle(lambda: trace_step(step, [np.True_, *carry.values], []))
    test, captured = trace(holds, carry.values)
    start = [*test(*captured, *carry.values), *carry.values]
    unfinished, *final = bind_scan(*hoisted(graph, consts, False), start, [], loop).carry
    message = (
        f"lg.while_loop: cond still holds after max_steps={loop.length} steps. "
        "Raise max_steps, or check that the loop ends."
    )
    P.check(P.invert(unfinished), P.Failure(LoopError, message))
    return carry.layout.strong().rebuild(final)


def _predicate(item: Operand, what: str) -> Value:
    if not is_numeric(item):
        raise ArgumentTypeError(f"{what}: expected a boolean, got {type(item).__name__}.")
    value = unwrap(item, what)
    if any(size != 1 for size in value.shape):
        raise ShapeError(
            f"{what}: expected one boolean, got the shape {value.shape}. Reduce it with np.any or "
            "np.all, or choose element by element with np.where."
        )
    value = P.reshape(value, ())
    return value if value.dtype == BOOL else P.not_equal(value, 0)


class _TracedBranch(NamedTuple):
    graph: Graph
    operands: list[Value]
    result: Layout

    def run(self, dtypes: Sequence[np.dtype]) -> list[Value]:
        with np.errstate(all="ignore"):
            return list(map(P.cast, self.graph(*self.operands), dtypes))


def cond(pred: ArrayLike, f: Callable[..., TreeT], g: Function, *args: Tree) -> TreeT:
    """Choose between two functions by a value that may be traced.

    Both are traced, and only one is run.

    Args:
        pred: One boolean. To choose element by element, use `np.where`.
        f: The function for a true `pred`.
        g: The function for a false one. Its result has the structure, shapes and dtypes of `f`'s.
        *args: The arguments of either function.

    Returns:
        `f(*args)` if `pred` holds, else `g(*args)`.

    Example:
        >>> root = lambda x: lg.cond(x > 0, np.sqrt, np.negative, x)
        >>> print(root(4.0), root(-3.0))
        2.0 3.0
    """
    require_callable(f, "lg.cond")
    require_callable(g, "lg.cond")
    f, g = (with_draw_warning(function, "lg.cond") for function in (f, g))
    predicate = _predicate(pred, "lg.cond: pred")
    values, arguments = extract_values(args, "lg.cond", is_operand)
    branches: list[_TracedBranch] = []
    for side, function in ((True, f), (False, g)):
        # Tracing a branch runs its work on plain arrays at once, and that may raise. If the branch
        # is not taken, such an error is ignored, since compiled code would never meet it.
        is_idle = not isinstance(predicate, Tracer) and bool(predicate) != side
        with contextlib.suppress(*(_VALUE_ERRORS if is_idle else ())):
            like = branches[0].result if branches else None
            branches.append(_trace_branch(function, values, arguments, like))
    first, second = branches[0], branches[-1]
    dtypes = _common_dtypes(first.result, second.result)
    outputs = cond_values(predicate, partial(first.run, dtypes), partial(second.run, dtypes))
    return first.result.strong().rebuild(outputs)


def _trace_branch(
    f: Function, values: list[Value], arguments: Layout, like: Layout | None
) -> _TracedBranch:
    layouts = []

    def branch(*inputs: Value) -> list[Value]:
        result = f(*arguments.rebuild(inputs))
        if like is not None:
            result = like.structure.unflatten(
                trees.flatten_like(like.structure, result, "lg.cond: the second branch's result")
            )
        outputs, layout = extract_values(result, "lg.cond: the result")
        layouts.append(layout if like is None else _agreed(like, layout))
        return outputs

    graph, captured = trace(branch, values)
    return _TracedBranch(graph, [*captured, *values], layouts[0])


def _agreed(first: Layout, second: Layout) -> Layout:
    """`second`, once it is known to differ from `first` only in its values."""
    for one, other in zip(first.slots, second.slots, strict=True):
        if isinstance(one, Kind) and isinstance(other, Kind):
            continue
        if not (
            isinstance(one, Static) and isinstance(other, Static) and same_static(*one, *other)
        ):
            raise ArgumentTypeError(
                "lg.cond: the branches may differ only in the values of arrays and numbers, got "
                f"{_shown(one)} and {_shown(other)}."
            )
    return second


def _shown(slot: Kind | Static) -> str:
    return repr(slot.leaf) if isinstance(slot, Static) else "a numeric value"


def _common_dtypes(first: Layout, second: Layout) -> list[np.dtype]:
    dtypes = []
    for position, (one, other) in enumerate(zip(first.types, second.types, strict=True)):
        options = {one.dtype} & {other.dtype}
        if first.kinds[position] is Kind.WEAK:
            options |= {adopted(one.dtype, other.dtype)} & {other.dtype}
        if second.kinds[position] is Kind.WEAK:
            options |= {adopted(other.dtype, one.dtype)} & {one.dtype}
        if one.shape != other.shape or not options:
            raise mismatch_error(
                one,
                other,
                f"{first.name(position, 'lg.cond: the result')}: both branches must give one shape "
                f"and dtype, got {one} and {other}.",
            )
        dtypes.append(options.pop())
    return dtypes
