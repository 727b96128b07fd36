"""Layers that run a cell along sequences `(N, T, features)`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np

from .._control import scan
from .._core import trees
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.tracebacks import warn
from .._core.typing import Array, Operand, Params, State, Tree
from .._numpy_api import wrap_array
from .._numpy_api.convert import concrete_if_possible, unwrap
from ..ops._padded import Padded, checked_lengths, padded_like, zero_padding
from ._cells import NO_MASKS, GRUCell, RecurrentCell, RNNCell, split_carry
from ._entries import child_entry, own_entry
from ._fields import check_functions, set_field
from ._inputs import as_array
from ._layer import Layer, call_child
from ._paths import running


def _check_cell(layer: Layer, name: str) -> None:
    cell = getattr(layer, name)
    if not isinstance(cell, RecurrentCell):
        raise ArgumentTypeError(
            f"{type(layer).__name__}: {name} must be an nn.RecurrentCell, such as "
            f"nn.LSTMCell(in_features, hidden_size), got {cell!r}."
        )


def _sequences(x: Operand) -> Array:
    x = as_array(x)
    if x.ndim < 3 or not x.shape[1]:
        raise ShapeError(
            f"expected sequences of shape (N, T, features) with at least one step, got {x.shape}. "
            "x[None] adds a batch axis, and x[..., None] a feature axis."
        )
    return x


def _may_be_mask(carry: Operand, x: Operand) -> bool:
    """Whether the carry has an entry for each step of each sequence, and holds integers or a mix
    of zeros and ones."""
    if getattr(carry, "shape", None) != x.shape[:2]:
        return False
    if carry.dtype.kind != "f":
        return carry.dtype.kind in "iu"
    zeros, ones = carry == 0, carry == 1
    mixed = np.all(zeros | ones) & np.any(zeros) & np.any(ones)
    return bool(concrete_if_possible(unwrap(mixed), "telling a carry from a mask"))


def _scan_cell(
    name: str,
    cell: RecurrentCell,
    x: Tree,
    carry: Tree,
    params: Params,
    state: State,
    *,
    return_sequence: bool,
    reverse: bool,
) -> tuple[Tree, Tree, State]:
    """The last output, or all of them; the last carry; and the parent's new state."""
    cell_params = cell._params_for_loop(child_entry(params, name))
    mask = x.mask if isinstance(x, Padded) else None
    steps = np.moveaxis(_sequences(x if mask is None else zero_padding(x.values, mask)), 1, 0)
    # The position of the output among the carry's leaves, if it is one of them and only the last
    # output is wanted. The loop then need not stack the outputs of all steps.
    output_in_carry: list[int] = []

    def body(loop_carry: Tree, step: Tree) -> Tree:
        (before, state), (row, is_valid) = loop_carry, step
        (y, carry), state = call_child(name, cell, (row, before), {name: cell_params}, state)
        output_in_carry[:] = [
            i for i, leaf in enumerate(trees.leaves(carry)) if leaf is y and not return_sequence
        ]
        if is_valid is not None:
            carry = trees.map_leaves(functools.partial(_update_valid_rows, is_valid), carry, before)
        return (carry, state), None if output_in_carry else y

    with running(cell, name=name):
        first = cell._first_carry(steps[0], carry, cell_params), state
    if mask is not None and carry is None:
        # A leaf's first axis may equal the batch size by chance, so try a batch of one row too.
        for leaf in trees.leaves(cell.initial_carry(steps[0, :1], cell_params)):
            _require_rows(leaf, len(steps[0, :1]))
    inputs = steps, None if mask is None else mask.T
    (carry, state), outputs = scan(body, first, inputs, reverse=reverse)
    if output_in_carry:
        return trees.leaves(carry)[output_in_carry[0]].copy(), carry, state

    def layer_output(stack: Tree) -> Tree:
        if mask is None:
            return np.moveaxis(stack, 0, 1) if return_sequence else stack[0 if reverse else -1]
        if return_sequence:
            return padded_like(x, np.moveaxis(stack, 0, 1), mask)
        last = 0 if reverse else (wrap_array(checked_lengths(x)) - 1, np.arange(len(x)))
        return zero_padding(stack[last], mask[:, 0])

    return trees.map_leaves(layer_output, outputs), carry, state


def _require_rows(leaf: Operand, count: int) -> None:
    if np.shape(leaf)[:1] != (count,):
        raise ShapeError(
            f"for a Padded input, each array in the cell's carry needs the batch axis first, got "
            f"the shape {np.shape(leaf)} for a batch of {count}."
        )


def _update_valid_rows(is_valid: Operand, new: Operand, old: Operand) -> Operand:
    """A leaf of the carry after a step. Rows for which the step is padding keep the old value."""
    _require_rows(new, len(is_valid))
    return np.where(is_valid.reshape(is_valid.shape + (1,) * (new.ndim - 1)), new, old)


@dataclass(frozen=True)
class Recurrence(Layer):
    """Runs a recurrent cell along the time axis of sequences (N, T, features).

    The input is `x`, or `(x, carry)` to start from a given carry. If `x` is `Padded`, each row gets
    what it would get alone, and a sequence output is `Padded` too.

    Args:
        cell: An `nn.RecurrentCell`, such as `nn.LSTMCell`.
        return_sequence: Give the outputs of all steps, of shape (N, T, ...). Otherwise give the
            last one, of shape (N, ...).
        reverse: Run from the last step to the first. A sequence output stays in the input's order.
        return_carry: Make the output `(y, carry)`.

    Example:
        >>> layer = nn.Recurrence(nn.LSTMCell(3, 8))
        >>> layer(np.ones((2, 5, 3)), *lg.setup(layer))[0].shape
        (2, 8)
    """

    cell: RecurrentCell
    return_sequence: bool = False
    _: KW_ONLY
    reverse: bool = False
    return_carry: bool = False

    def __post_init__(self) -> None:
        _check_cell(self, "cell")

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        x, carry = split_carry(x)
        if isinstance(self.cell, RNNCell | GRUCell) and _may_be_mask(carry, x):
            warn(
                f"Recurrence: in the input (x, carry), the carry is {carry.dtype} of shape "
                f"{carry.shape}, which looks like a mask. It is used as the carry. {NO_MASKS}"
            )
        y, carry, state = _scan_cell(
            "cell",
            self.cell,
            x,
            carry,
            params,
            state,
            return_sequence=self.return_sequence,
            reverse=self.reverse,
        )
        return (y, carry) if self.return_carry else y, state


def _values_in(outputs: Operand) -> Operand:
    """A tree of Padded, with their values in their place."""
    batches, structure = trees.flatten(outputs, lambda node: isinstance(node, Padded))
    return structure.unflatten(batch.values for batch in batches)


@dataclass(frozen=True)
class Bidirectional(Layer):
    """Runs one cell forwards and another backwards along sequences (N, T, features).

    If the input is `Padded`, the backward cell starts at each row's own end.

    Args:
        cell: The `nn.RecurrentCell` that runs forwards.
        backward_cell: The one that runs backwards. By default it is like `cell`, with parameters of
            its own.
        return_sequence: Join the outputs at each step, to shape (N, T, ...). Otherwise join each
            direction's last, to shape (N, ...).
        merge: A function `merge(forward, backward)` that joins them. By default they are
            concatenated along the feature axis.

    Example:
        >>> layer = nn.Bidirectional(nn.GRUCell(3, 8))
        >>> layer(np.ones((2, 5, 3)), *lg.setup(layer))[0].shape
        (2, 5, 16)
    """

    cell: RecurrentCell
    backward_cell: RecurrentCell | None = None
    _: KW_ONLY
    return_sequence: bool = True
    merge: Callable[[Tree, Tree], Tree] | None = None

    def __post_init__(self) -> None:
        if self.backward_cell is None:
            set_field(self, "backward_cell", self.cell)
        _check_cell(self, "cell")
        _check_cell(self, "backward_cell")
        check_functions(self, "merge")

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        if isinstance(x, tuple) and len({np.shape(item) for item in x}) > 1:
            raise ArgumentTypeError(
                "expected one array of sequences, got a tuple. This layer takes no mask or carry. "
                "For sequences of unequal length, pass nn.Padded(x, lengths)."
            )
        directions, return_sequence = [], self.return_sequence
        for name, reverse in (("cell", False), ("backward_cell", True)):
            cell = getattr(self, name)
            y, _, state = _scan_cell(
                name, cell, x, None, params, state, return_sequence=return_sequence, reverse=reverse
            )
            directions.append(y)
        merge = self.merge or (lambda *ys: np.concatenate(ys, axis=-1))
        if not (return_sequence and isinstance(x, Padded)):
            return merge(*directions), state
        mask = x.mask
        merged = merge(*map(_values_in, directions))
        return trees.map_leaves(lambda values: padded_like(x, values, mask), merged), state


@dataclass(frozen=True)
class StatefulRecurrentCell(Layer):
    """Takes one step `(N, features)` a call, and keeps the carry in its state.

    `{**state, "carry": None}` starts a new sequence.

    Args:
        cell: An `nn.RecurrentCell`.

    Example:
        >>> layer = nn.StatefulRecurrentCell(nn.GRUCell(3, 8))
        >>> params, state = lg.setup(layer)
        >>> for x in np.ones((5, 2, 3)):
        ...     y, state = layer(x, params, state)
        >>> y.shape, state["carry"].shape
        ((2, 8), (2, 8))
    """

    cell: RecurrentCell

    def __post_init__(self) -> None:
        _check_cell(self, "cell")

    def init_state(self, rng: np.random.Generator) -> State:
        return {"carry": None}

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        (y, carry), state = call_child(
            "cell", self.cell, (x, own_entry(state, "carry")), params, state
        )
        # The output is often the carry itself, and the caller is free to write to it.
        return trees.map_leaves(np.copy, y), {**state, "carry": carry}
