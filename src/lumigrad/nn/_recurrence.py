"""Layers that run a cell along sequences `(N, T, features)`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._control import scan
from .._core import Value, trees
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.tracebacks import warn
from ._cells import NO_MASKS, GRUCell, RecurrentCell, RNNCell, with_carry
from ._inputs import as_array, check_functions, entry, set_field
from ._layer import Layer
from ._paths import call_child, child_entry


def _check_cell(layer: Layer, name: str) -> None:
    cell = getattr(layer, name)
    if not isinstance(cell, RecurrentCell):
        raise ArgumentTypeError(
            f"{type(layer).__name__}: {name} must be an nn.RecurrentCell, such as "
            f"nn.LSTMCell(in_features, hidden_size), got {cell!r}."
        )


def _sequences(x: Any) -> Any:
    x = as_array(x)
    if x.ndim < 3 or not x.shape[1]:
        raise ShapeError(
            f"expected sequences of shape (N, T, features) with at least one step, got {x.shape}. "
            "x[None] adds a batch axis, and x[..., None] a feature axis."
        )
    return x


def _may_be_mask(carry: Value, x: Value) -> bool:
    """Whether the carry has an integer for each step of each sequence."""
    return getattr(carry, "shape", None) == x.shape[:2] and carry.dtype.kind in "iu"


def _run(
    name: str,
    cell: RecurrentCell,
    x: Any,
    carry: Any,
    params: Any,
    state: Any,
    *,
    whole: bool,
    reverse: bool,
) -> tuple[Any, Any, Any]:
    """The last output, or with `whole` all of them; the last carry; and the parent's new state."""
    cell_params = cell._cut_out(child_entry(params, name))
    steps = np.moveaxis(_sequences(x), 1, 0)
    # Where in the carry the output is. If it is there, the last one needs no stack of them all.
    places: list[int] = []

    def body(looped: Any, row: Any) -> Any:
        carry, state = looped
        (y, carry), state = call_child(name, cell, (row, carry), {name: cell_params}, state)
        places[:] = [i for i, leaf in enumerate(trees.leaves(carry)) if leaf is y and not whole]
        return (carry, state), None if places else y

    first = cell._start(steps[0], carry, cell_params), state
    (carry, state), outputs = scan(body, first, steps, reverse=reverse)
    if places:
        return trees.leaves(carry)[places[0]].copy(), carry, state

    def arranged(stack: Any) -> Any:
        return np.moveaxis(stack, 0, 1) if whole else stack[0 if reverse else -1]

    return trees.map_leaves(arranged, outputs), carry, state


@dataclass(frozen=True)
class Recurrence(Layer):
    """Runs `cell` over the time axis, and returns its last output, or with `return_sequence` all.

    The input is `x` or `(x, carry)`. With `return_carry`, the output is `(y, carry)`.
    """

    cell: RecurrentCell
    return_sequence: bool = False
    _: KW_ONLY
    reverse: bool = False
    return_carry: bool = False

    def __post_init__(self) -> None:
        _check_cell(self, "cell")

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        x, carry = with_carry(x)
        if _may_be_mask(carry, x) and isinstance(self.cell, RNNCell | GRUCell):
            warn(
                f"Recurrence: in the input (x, carry), the carry is {carry.dtype} of shape "
                f"{carry.shape}, which looks like a mask. If it is a carry, cast it to float. "
                f"{NO_MASKS}"
            )
        y, carry, state = _run(
            "cell",
            self.cell,
            x,
            carry,
            params,
            state,
            whole=self.return_sequence,
            reverse=self.reverse,
        )
        return (y, carry) if self.return_carry else y, state


@dataclass(frozen=True)
class Bidirectional(Layer):
    """Runs `cell` forwards and `backward_cell`, by default another like it, backwards.

    The outputs at each step, or without `return_sequence` each direction's last, are joined along
    the feature axis, or by `merge(forward, backward)`.
    """

    cell: RecurrentCell
    backward_cell: Any = None
    _: KW_ONLY
    return_sequence: bool = True
    merge: Any = None

    def __post_init__(self) -> None:
        if self.backward_cell is None:
            set_field(self, "backward_cell", self.cell)
        _check_cell(self, "cell")
        _check_cell(self, "backward_cell")
        check_functions(self, "merge")

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        if isinstance(x, tuple) and len({np.shape(item) for item in x}) > 1:
            raise ArgumentTypeError(
                "expected one array of sequences, got a tuple. This layer takes no mask or carry."
            )
        halves, whole = [], self.return_sequence
        for name, reverse in (("cell", False), ("backward_cell", True)):
            cell = getattr(self, name)
            y, _, state = _run(name, cell, x, None, params, state, whole=whole, reverse=reverse)
            halves.append(y)
        return np.concatenate(halves, axis=-1) if self.merge is None else self.merge(*halves), state


@dataclass(frozen=True)
class StatefulRecurrentCell(Layer):
    """Takes one step `(N, features)` a call, and keeps the carry in its state.

    `{**state, "carry": None}` starts a new sequence.
    """

    cell: RecurrentCell

    def __post_init__(self) -> None:
        _check_cell(self, "cell")

    def init_state(self, rng: np.random.Generator) -> dict[str, Any]:
        return {"carry": None}

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        (y, carry), state = call_child("cell", self.cell, (x, entry(state, "carry")), params, state)
        # The output is often the carry itself, and the caller is free to write to it.
        return trees.map_leaves(np.copy, y), {**state, "carry": carry}
