"""Recurrent cells: one step along a sequence."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from .. import ops
from .._components import ComponentArray
from .._core import trees
from .._core.errors import ArgumentTypeError, ShapeError
from .._numpy_api import is_numeric, unwrap
from ..init import Initializer
from ..ops._padded import Padded
from ._inputs import (
    Activation,
    activate,
    as_array,
    check_functions,
    check_sizes,
    draw,
    entry,
    features,
    several,
)
from ._layer import Layer

NO_MASKS = (
    "Recurrent layers take no mask. For sequences of unequal length, give nn.Recurrence an "
    "nn.Padded(x, lengths)."
)


class RecurrentCell(Layer):
    """The base of recurrent cells: layers from `(x, carry)` to `(y, carry)`.

    Given `x` alone, a cell starts a sequence. A subclass defines `initial_carry` and `step`, and
    `nn.Recurrence` runs it along sequences.

    Example:
        >>> class RunningSum(nn.RecurrentCell):
        ...     def initial_carry(self, x, params):
        ...         return np.zeros_like(x)
        ...
        ...     def step(self, x, carry, params, state):
        ...         return carry + x, carry + x, state
        >>> layer = nn.Recurrence(RunningSum())
        >>> print(layer(np.ones((1, 5, 2)), *lg.setup(layer))[0])
        [[5. 5.]]
    """

    def initial_carry(self, x: Any, params: Any) -> Any:
        """The carry before the first step, whose input is `x`: any tree of arrays."""
        raise ArgumentTypeError("a cell needs a method initial_carry(self, x, params).")

    def step(self, x: Any, carry: Any, params: Any, state: Any) -> tuple[Any, Any, Any]:
        """`(y, carry, state)` after one step. The carry keeps its shapes and dtypes."""
        raise ArgumentTypeError("a cell needs a method step(self, x, carry, params, state).")

    def _fitted(self, carry: Any, x: Any, params: Any) -> Any:
        """A carry that a caller gave, checked and cast."""
        return carry

    def _cut_out(self, params: Any) -> Any:
        """The parameters apart from the model's flat vector, which a loop would otherwise add a
        whole gradient to at every step."""
        return params.copy() if isinstance(params, ComponentArray) else params

    def _start(self, x: Any, carry: Any, params: Any) -> Any:
        if carry is None:
            return self.initial_carry(x, params)
        if _is_mask(carry) and not _is_mask(self.initial_carry(x, params)):
            raise ArgumentTypeError(f"in the input (x, carry), the carry is boolean. {NO_MASKS}")
        return self._fitted(carry, x, params)

    def __call__(self, x: Any, params: Any, state: Any) -> tuple[Any, Any]:
        x, carry = with_carry(x)
        if isinstance(x, Padded):
            raise ArgumentTypeError("a cell takes one step, got a Padded. Use nn.Recurrence(cell).")
        y, carry, state = self.step(x, self._start(x, carry, params), params, state)
        return (y, carry), state


def _is_mask(carry: object) -> bool:
    leaves = trees.leaves(carry)
    return bool(leaves) and all(is_numeric(x) and unwrap(x).dtype == bool for x in leaves)


def with_carry(x: Any) -> tuple[Any, Any]:
    """The array and the carry, or None, in an input that is `x` or `(x, carry)`."""
    x, carry = several(x, (2,), "(x, carry)") if isinstance(x, tuple) else (x, None)
    return x if isinstance(x, Padded) else as_array(x), carry


@dataclass(frozen=True)
class _GatedCell(RecurrentCell):
    in_features: int
    hidden_size: int
    _: KW_ONLY
    bias: bool = True
    init_weight: Initializer | None = None
    init_bias: Initializer | None = None
    learn_initial_carry: bool = False

    _GATES: ClassVar[int]
    # The parameters that hold the parts of a learned carry.
    _INITIAL: ClassVar[tuple[str, ...]] = ("initial_hidden",)

    def __post_init__(self) -> None:
        check_sizes(self, "in_features", "hidden_size")
        check_functions(self, "init_weight", "init_bias")

    def init_params(self, rng: np.random.Generator) -> dict[str, Any]:
        hidden, rows = self.hidden_size, self._GATES * self.hidden_size
        params = {
            "weight_ih": draw(self.init_weight, rng, (rows, self.in_features), hidden),
            "weight_hh": draw(self.init_weight, rng, (rows, hidden), hidden),
        }
        for name in ("bias_ih", "bias_hh") if self.bias else ():
            params[name] = draw(self.init_bias, rng, (rows,), hidden)
        for name in self._INITIAL if self.learn_initial_carry else ():
            params[name] = np.zeros(hidden)
        return params

    def initial_carry(self, x: Any, params: Any) -> Any:
        weight, shape = entry(params, "weight_hh"), (*x.shape[:-1], self.hidden_size)
        parts = [
            np.broadcast_to(entry(params, name), shape).copy()
            if self.learn_initial_carry
            else np.zeros(shape, weight.dtype, like=weight)
            for name in self._INITIAL
        ]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def _fitted(self, carry: Any, x: Any, params: Any) -> Any:
        hidden = as_array(carry, entry(params, "weight_hh").dtype)
        wanted = (*x.shape[:-1], self.hidden_size)
        if hidden.shape != wanted:
            raise ShapeError(
                f"expected a carry of shape {wanted}, got {hidden.shape}. "
                "For a batch of another size, start again without a carry."
            )
        return hidden

    def _cut_out(self, params: Any) -> Any:
        # A subclass from elsewhere may count on attribute access.
        own = type(self).step.__module__ == __name__ and isinstance(params, ComponentArray)
        return params.to_dict() if own else super()._cut_out(params)

    def _from_input(self, x: Any, params: Any, *biases: str) -> Any:
        weight = entry(params, "weight_ih")
        return self._biased(features(x, self.in_features, weight.dtype) @ weight.T, params, *biases)

    def _biased(self, product: Any, params: Any, *biases: str) -> Any:
        for name in biases if self.bias else ():
            product = product + entry(params, name)
        return product

    def _summed(self, x: Any, hidden: Any, params: Any) -> Any:
        # All that does not depend on the carry comes first, so a loop can do it ahead of time.
        ahead = self._from_input(x, params, "bias_ih", "bias_hh")
        return ahead + hidden @ entry(params, "weight_hh").T

    def _gates(self, values: Any) -> list[Any]:
        size = self.hidden_size
        return [values[..., gate * size : (gate + 1) * size] for gate in range(self._GATES)]


@dataclass(frozen=True)
class RNNCell(_GatedCell):
    """Elman's cell: `activation(x @ weight_ih.T + bias_ih + hidden @ weight_hh.T + bias_hh)`.

    It maps one step `x`, of shape (N, in_features), or `(x, carry)`, to `(y, carry)`.
    `nn.Recurrence` runs it along sequences. The output and the carry are both the hidden vector, of
    shape (N, hidden_size).

    Args:
        in_features: The length of the input's last axis.
        hidden_size: The length of the hidden vector.
        bias: Whether to add the learned biases `bias_ih` and `bias_hh`.
        init_weight: A function `(rng, shape)` for the first weights, such as those of `lg.init`. By
            default they are uniform within `±1 / sqrt(hidden_size)`.
        init_bias: The same for the biases.
        learn_initial_carry: Start sequences from a learned carry, in place of zeros.
        activation: The function that gives the new hidden vector.

    Example:
        >>> cell = nn.RNNCell(3, 8)
        >>> (y, carry), state = cell(np.ones((2, 3)), *lg.setup(cell))
        >>> y.shape
        (2, 8)
    """

    activation: Activation = np.tanh

    _GATES = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_functions(self, "activation")

    def step(self, x: Any, carry: Any, params: Any, state: Any) -> tuple[Any, Any, Any]:
        hidden = activate(self.activation, self._summed(x, carry, params))
        return hidden, hidden, state


@dataclass(frozen=True)
class LSTMCell(_GatedCell):
    """Long short-term memory, with gates in the order input, forget, cell, output.

    It maps one step `x`, of shape (N, in_features), or `(x, carry)`, to `(y, carry)`.
    `nn.Recurrence` runs it along sequences. The carry is `(hidden, memory)`, each of shape
    (N, hidden_size), and the output is the hidden vector. `weight_ih` and `weight_hh` have
    `4 * hidden_size` rows.

    Args:
        in_features: The length of the input's last axis.
        hidden_size: The length of the hidden vector.
        bias: Whether to add the learned biases `bias_ih` and `bias_hh`.
        init_weight: A function `(rng, shape)` for the first weights, such as those of `lg.init`. By
            default they are uniform within `±1 / sqrt(hidden_size)`.
        init_bias: The same for the biases.
        learn_initial_carry: Start sequences from a learned carry, in place of zeros.

    Example:
        >>> cell = nn.LSTMCell(3, 8)
        >>> (y, (hidden, memory)), state = cell(np.ones((2, 3)), *lg.setup(cell))
        >>> y.shape, memory.shape
        ((2, 8), (2, 8))
    """

    _GATES = 4
    _INITIAL = ("initial_hidden", "initial_memory")

    def _fitted(self, carry: Any, x: Any, params: Any) -> Any:
        hidden, memory = several(carry, (2,), "(x, (hidden, memory))")
        return super()._fitted(hidden, x, params), super()._fitted(memory, x, params)

    def step(self, x: Any, carry: Any, params: Any, state: Any) -> tuple[Any, Any, Any]:
        hidden, memory = carry
        admit, forget, candidate, emit = self._gates(self._summed(x, hidden, params))
        memory = ops.sigmoid(forget) * memory + ops.sigmoid(admit) * np.tanh(candidate)
        hidden = ops.sigmoid(emit) * np.tanh(memory)
        return hidden, (hidden, memory), state


@dataclass(frozen=True)
class GRUCell(_GatedCell):
    """The gated recurrent unit, with gates in the order reset, update, new.

    It maps one step `x`, of shape (N, in_features), or `(x, carry)`, to `(y, carry)`.
    `nn.Recurrence` runs it along sequences. The output and the carry are both the hidden vector, of
    shape (N, hidden_size). `weight_ih` and `weight_hh` have `3 * hidden_size` rows.

    Args:
        in_features: The length of the input's last axis.
        hidden_size: The length of the hidden vector.
        bias: Whether to add the learned biases `bias_ih` and `bias_hh`.
        init_weight: A function `(rng, shape)` for the first weights, such as those of `lg.init`. By
            default they are uniform within `±1 / sqrt(hidden_size)`.
        init_bias: The same for the biases.
        learn_initial_carry: Start sequences from a learned carry, in place of zeros.

    Example:
        >>> cell = nn.GRUCell(3, 8)
        >>> (y, carry), state = cell(np.ones((2, 3)), *lg.setup(cell))
        >>> y.shape
        (2, 8)
    """

    _GATES = 3

    def step(self, x: Any, carry: Any, params: Any, state: Any) -> tuple[Any, Any, Any]:
        fresh = self._gates(self._from_input(x, params, "bias_ih"))
        past = self._gates(self._biased(carry @ entry(params, "weight_hh").T, params, "bias_hh"))
        reset, keep = ops.sigmoid(fresh[0] + past[0]), ops.sigmoid(fresh[1] + past[1])
        candidate = np.tanh(fresh[2] + reset * past[2])
        hidden = candidate + keep * (carry - candidate)
        return hidden, hidden, state
