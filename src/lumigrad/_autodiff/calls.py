"""Calling a user's function from a transformation: its arguments, its result and its aux."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from numbers import Number

import numpy as np

from .._core import Value, trees
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.tracebacks import with_short_traceback
from .._core.typing import Function, Tree
from .._numpy_api import Traced, TracedArray, uneven_strides, with_strides, wrap_array
from .boundary import Layout, Static, extract_arguments, extract_values, is_array

# Up to this many bytes, an array that is only passed along is protected by a copy.
_COPY_LIMIT = 1 << 22


def protected(tree: Tree) -> Tree:
    """`tree`, with arrays through which a function cannot change the caller's."""
    leaves, structure = trees.flatten(tree)
    shielded = [_protected_leaf(leaf) for leaf in leaves]
    return tree if all(map(operator.is_, leaves, shielded)) else structure.unflatten(shielded)


def _protected_leaf(leaf: Tree) -> Tree:
    if isinstance(leaf, TracedArray):
        return with_strides(wrap_array(leaf.value), uneven_strides(leaf))
    if not isinstance(leaf, np.ndarray) or not leaf.flags.writeable:
        return leaf
    if leaf.nbytes <= _COPY_LIMIT:
        return leaf.copy("K")
    view = leaf.view()
    view.flags.writeable = False
    return view


class FlatFunction:
    """A user's function as a function of values: those of its result, then those of its aux."""

    result: Layout  # known once it has run
    aux: Layout

    def __init__(
        self, function: Function, arguments: Layout, what: str, has_aux: bool = False
    ) -> None:
        self._function = function
        self._arguments = arguments
        self._what = what
        self._has_aux = has_aux

    def __call__(self, *values: Value) -> list[Value]:
        returned = self._function(*self._arguments.rebuild_arguments(values))
        result, aux = split_aux(returned, self._has_aux, self._what)
        outputs, layout = extract_values(result, f"{self._what}: the result")
        _require_no_hidden_numbers(layout, f"{self._what}: the result")
        self.result = layout.strong()
        extras, self.aux = extract_values(aux, f"{self._what}: aux", is_array)
        return outputs + extras

    def split(self, outputs: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """The items that belong to the result, and those that belong to the aux."""
        count = len(self.result.types)
        return list(outputs[:count]), list(outputs[count:])


def _require_no_hidden_numbers(layout: Layout, what: str) -> None:
    """A leaf that is not numeric gets no derivative, which is right only if it holds no numbers."""
    for index, slot in enumerate(layout.slots):
        if not isinstance(slot, Static) or isinstance(slot.leaf, str | bytes):
            continue
        attributes = getattr(slot.leaf, "__dict__", {}).values()
        holds_traced = any(isinstance(item, Traced) for item in trees.leaves(list(attributes)))
        if holds_traced or isinstance(slot.leaf, Number | Iterable):
            raise ArgumentTypeError(
                f"{layout.leaf_name(index, what)}: cannot differentiate a "
                f"{type(slot.leaf).__name__}. Return arrays and numbers, in tuples, lists, dicts "
                "or dataclasses. Anything else can go in aux, with has_aux=True."
            )


def as_pair(returned: object, requirement: str) -> tuple[Tree, Tree]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        structure = trees.flatten(returned)[1]
        raise ArgumentTypeError(
            f"{requirement}, got {structure if structure.kind else 'one value'}."
        )
    return returned[0], returned[1]


def split_aux(returned: object, has_aux: bool, what: str) -> tuple[Tree, Tree]:
    if not has_aux:
        return returned, None
    return as_pair(returned, f"{what}: with has_aux=True the function must return (result, aux)")


def require_callable(function: object, what: str) -> None:
    if not callable(function):
        raise ArgumentTypeError(f"{what}: expected a function, got {type(function).__name__}.")


def select_arguments(
    function: Function,
    argnums: int | Sequence[int],
    args: Sequence[Tree],
    kwargs: dict[str, Tree],
    what: str,
) -> tuple[Function, list[Value], Layout]:
    """`function` of only the arguments that `argnums` names, and their values and layout."""
    numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(isinstance(number, int | np.integer) for number in numbers):
        raise ArgumentTypeError(f"{what}: argnums must be an int or ints, got {argnums!r}.")
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise ArgumentError(
            f"{what}: argnums={argnums!r}, but the call has {len(args)} positional arguments. "
            "Pass the arguments to differentiate by position."
        )
    positions = [number % len(args) for number in numbers]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"{what}: argnums={argnums!r} names an argument twice.")

    def partial(*chosen: Tree) -> Tree:
        given = dict(zip(positions, chosen, strict=True))
        arguments = [given[i] if i in given else protected(arg) for i, arg in enumerate(args)]
        return function(*arguments, **{key: protected(arg) for key, arg in kwargs.items()})

    return partial, *extract_arguments([args[position] for position in positions], what, positions)


def named_after(function: object, wrapper: Function, what: str) -> Function:
    """Name `wrapper` for tracebacks and reports. It takes none of the function's attributes: those
    of a compiled function would describe the wrong thing."""
    wrapper.__name__ = wrapper.__qualname__ = f"{what}({getattr(function, '__name__', 'f')})"
    return with_short_traceback(wrapper)
