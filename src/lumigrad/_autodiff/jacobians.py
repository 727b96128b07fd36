"""Whole Jacobians and Hessians, from one batched pass over a basis."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Concatenate, Literal, Protocol, overload

import numpy as np

from .. import _primitives as P
from .._core import ArrayType, Value, active_tape, full, is_differentiable, trees
from .._core.errors import ArgumentError
from .._core.typing import (
    Arguments,
    Array,
    ArrayLike,
    Function,
    Leaf,
    Nested,
    Transformed,
    Tree,
    TreeT,
)
from .._numpy_api import wrap
from .._primitives.barrier import barrier_p
from .batching import batch_values, repeated
from .boundary import Kind, extract_differentiable
from .calls import FlatFunction, named_after, require_callable, select_arguments
from .complex_jacobians import InReals
from .custom_call import custom_tangent_p
from .forward import NoForwardMode, jvp_values
from .gradients import grad, jvp, vjp
from .lists import pick, place
from .reverse import linearize
from .row_jacobians import jacobian_by_rows

_MOST_CONSTANT_SEEDS = 16
_MODES = {"auto": None, "forward": True, "fwd": True, "reverse": False, "rev": False}


class _Matrix(Protocol[Arguments]):
    """The Jacobian or Hessian of a function that returns one array: one array too, unless it is
    taken by a tree."""

    @overload
    def __call__(self, x: Nested, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Tree: ...
    @overload
    def __call__(
        self, x: ArrayLike, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Array: ...


@overload
def jacobian(  # type: ignore[overload-overlap]
    f: Callable[Concatenate[Tree, Arguments], Leaf],
    argnums: Literal[0] = 0,
    mode: str = "auto",
    has_aux: Literal[False] = False,
) -> _Matrix[Arguments]: ...
@overload
def jacobian(
    f: Callable[Concatenate[Tree, Arguments], object],
    argnums: int | Sequence[int] = 0,
    mode: str = "auto",
    has_aux: bool = False,
) -> Transformed[Concatenate[Tree, Arguments], Tree]: ...
def jacobian(
    f: Function, argnums: int | Sequence[int] = 0, mode: str = "auto", has_aux: bool = False
) -> Function:
    """Make the function that gives the Jacobian of `y = f(x)`.

    By a complex `x`, the rows of a real `y` are gradients as `grad` gives them. A complex `y` must
    be holomorphic in it, and its entries are the complex derivatives.

    Args:
        f: A function of arrays, numbers and trees of them.
        argnums: The position of the argument to differentiate by, or a sequence of positions. Each
            such argument is a floating array, a number or a tree of them.
        mode: "forward", "reverse" or "auto", which takes the one with fewer passes. Unless it is
            "forward", rows of `y` that are computed independently, like residuals at many points,
            take one pass together.
        has_aux: Whether `f` returns a pair `(result, aux)`, of which `aux` is not differentiated.

    Returns:
        A function with the arguments of `f`. It returns the Jacobian, of shape `y.shape + x.shape`,
        or with `has_aux`, `(jacobian, aux)`. For trees the Jacobian is a tree like `y` of trees
        like `x`, in which a `ComponentArray` counts as its flat vector.

    Example:
        >>> print(lg.jacobian(lambda x: x[0] * x)(np.array([2.0, 3.0])))
        [[4. 0.]
         [3. 2.]]
    """
    require_callable(f, "lg.jacobian")
    if mode not in _MODES:
        raise ArgumentError(
            f"lg.jacobian: expected the mode 'auto', 'forward' or 'reverse', got {mode!r}."
        )
    return named_after(f, _jacobian(f, argnums, mode, has_aux, "lg.jacobian"), "jacobian")


def _jacobian(
    f: Function, argnums: int | Sequence[int], mode: str, has_aux: bool, what: str
) -> Function:
    def matrix(*args: Tree, **kwargs: Tree) -> Tree:
        partial, primals, inputs = select_arguments(f, argnums, args, kwargs, what)
        call = FlatFunction(partial, inputs, what, has_aux)
        in_reals = InReals(call, primals, what)
        blocks, extras = _blocks(in_reals, in_reals.primals, _MODES[mode])
        blocks = in_reals.joined(blocks)
        inner = _flat(inputs.structure)
        inner = inner if isinstance(argnums, Sequence) else inner.children[0]
        rows = (inner.unflatten(map(wrap, row)) for row in blocks)
        result = _flat(call.result.structure).unflatten(
            [next(rows) if isinstance(slot, Kind) else None for slot in call.result.slots]
        )
        return (result, call.aux.rebuild(extras)) if has_aux else result

    return matrix


@overload
def hessian(  # type: ignore[overload-overlap]
    f: Callable[Concatenate[Tree, Arguments], Leaf],
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
) -> _Matrix[Arguments]: ...
@overload
def hessian(
    f: Callable[Concatenate[Tree, Arguments], object],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
) -> Transformed[Concatenate[Tree, Arguments], Tree]: ...
def hessian(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Make the function that gives the second derivatives of `y = f(x)`.

    Args:
        f: A function of arrays, numbers and trees of them.
        argnums: The position of the argument to differentiate by, or a sequence of positions. Each
            such argument is a floating array, a number or a tree of them.
        has_aux: Whether `f` returns a pair `(result, aux)`, of which `aux` is not differentiated.

    Returns:
        A function with the arguments of `f`. It returns the Hessian, of shape
        `y.shape + x.shape + x.shape`, or with `has_aux`, `(hessian, aux)`. Trees nest as in
        `jacobian`.

    Example:
        >>> print(lg.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0])))
        [[6. 2.]
         [2. 0.]]
    """
    require_callable(f, "lg.hessian")
    first = _jacobian(f, argnums, "reverse", has_aux, "lg.hessian")

    def matrix(*args: Tree, **kwargs: Tree) -> Tree:
        try:
            return _jacobian(first, argnums, "forward", has_aux, "lg.hessian")(*args, **kwargs)
        except NoForwardMode:
            return _jacobian(first, argnums, "reverse", has_aux, "lg.hessian")(*args, **kwargs)

    return named_after(f, matrix, "hessian")


def hvp(f: Function, x: TreeT, v: Tree) -> TreeT:
    """Multiply the Hessian of `f` by a vector, without forming the matrix.

    Args:
        f: A function of one argument that returns one real scalar.
        x: The point at which the Hessian is taken: an array, a number or a tree of them.
        v: The vector, with the structure and shapes of `x`.

    Returns:
        The product, with the structure and shapes of `x`.

    Example:
        >>> print(lg.hvp(lambda x: np.sum(x**3), np.array([1.0, 2.0]), np.ones(2)))
        [ 6. 12.]
    """
    require_callable(f, "lg.hvp")
    layout = extract_differentiable(x, "lg.hvp")[1]
    direction = layout.rebuild_derivatives(layout.match(v, "lg.hvp: v"))
    try:
        return jvp(grad(f), (x,), (direction,))[1]
    except NoForwardMode:
        return vjp(grad(f), x)[1](direction)[0]


def _flat(structure: trees.Structure) -> trees.Structure:
    """The structure with each ComponentArray as a leaf."""
    if hasattr(structure.kind, "__lumigrad_array__"):
        return trees.LEAF
    return structure._replace(children=tuple(map(_flat, structure.children)))


def _blocks(call: InReals, primals: list[Value], forward: bool | None) -> tuple[Tree, list[Value]]:
    """For each output a block for each input, and the aux's values."""
    inputs = [ArrayType(x.shape, x.dtype) for x in primals]
    if forward:

        def push(*seeds: Value) -> list[Value]:
            outputs, tangents = jvp_values(call, primals, seeds)
            out_tangents = map(P.instantiate, call.split(tangents)[0], call.types)
            return [*out_tangents, *call.split(outputs)[1]]

        results, batched = _over_basis(push, inputs)
        stacks, extras = call.split(results)
        return _from_columns(stacks, call.split(batched)[0], inputs), extras

    linear = linearize(call, primals)
    outputs, extras = call.types, call.split(linear.outputs)[1]
    reverse_only = any(node.primitive is custom_tangent_p for node in linear.graph.walk())
    may_go_forward = forward is None and not reverse_only
    passes = min(_size(inputs), _size(outputs)) if may_go_forward else _size(outputs)
    if (by_rows := jacobian_by_rows(linear, outputs, passes)) is not None:
        return by_rows, extras
    if may_go_forward and _size(inputs) < _size(outputs):

        def apply(*seeds: Value) -> list[Value]:
            out_tangents = place(linear.graph(*linear.residuals, *seeds), linear.live)
            return list(map(P.instantiate, out_tangents, outputs))

        return _from_columns(*_over_basis(apply, inputs), inputs), extras

    seeded = [is_differentiable(y.dtype) for y in outputs]

    def pull(*seeds: Value) -> list[Value]:
        cotangents = linear.pull_back([*place(seeds, seeded), *[None] * len(extras)])
        return list(map(P.instantiate, cotangents, inputs))

    floating = pick(outputs, seeded)
    pairs = zip(*_over_basis(pull, floating), strict=True)
    by_input = [_unstacked(stack, batched, floating) for stack, batched in pairs]
    rows = [[blocks[index] for blocks in by_input] for index in range(len(floating))]
    blank = [[full(y.shape + x.shape, 0, x.dtype) for x in inputs] for y in outputs]
    return [row or zero for row, zero in zip(place(rows, seeded), blank, strict=True)], extras


def _size(types: Sequence[ArrayType]) -> int:
    return sum(like.size for like in types)


def _with_starts(types: Sequence[ArrayType]) -> list[tuple[ArrayType, int]]:
    starts = itertools.accumulate([like.size for like in types], initial=0)
    return list(zip(types, starts, strict=False))


def _over_basis(
    function: Callable[..., list[Value]], types: Sequence[ArrayType]
) -> tuple[list[Value], list[bool]]:
    """`function` of each unit vector of the space of these types."""
    total = _size(types)
    if total == 1:
        results = function(*[full(like.shape, 1, like.dtype) for like in types])
        return results, [False] * len(results)
    basis = [
        np.eye(total, like.size, -start, like.dtype).reshape(total, *like.shape)
        for like, start in _with_starts(types)
    ]
    if total > _MOST_CONSTANT_SEEDS and (tape := active_tape()) is not None:
        # Work on constant seeds and captured data would be done now, in NumPy, for all rows at
        # once. Traced seeds leave it to the compiler, which takes a block of rows at a time.
        basis = tape.process(barrier_p, basis, {})
    return batch_values(function, basis, [True] * len(basis))


def _unstacked(stack: Value, batched: bool, types: Sequence[ArrayType]) -> list[Value]:
    """Cut the basis axis into one block for each type, whose axes come first."""
    stack = stack if batched else repeated(stack, _size(types))
    return [
        P.reshape(P.take_range(stack, 0, start, start + like.size), like.shape + stack.shape[1:])
        for like, start in _with_starts(types)
    ]


def _from_columns(
    stacks: Sequence[Value], batched: list[bool], inputs: Sequence[ArrayType]
) -> list[list[Value]]:
    """The blocks from forward mode, where each output's stack has a tangent for each input
    element."""

    def turned(block: Value, x: ArrayType) -> Value:
        order = [*range(x.ndim, len(block.shape)), *range(x.ndim)]
        return P.cast(P.transpose(block, order), x.dtype)

    pairs = zip(stacks, batched, strict=True)
    return [list(map(turned, _unstacked(stack, flag, inputs), inputs)) for stack, flag in pairs]
