"""Recurrent cells: one step along a sequence."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from .. import ops
from .._components import ComponentArray
from .._core import trees
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.typing import Array, Operand, Params, State, Tree
from .._numpy_api import is_numeric, unwrap
from ..init import Initializer
from ..ops._padded import Padded
from ._entries import own_entry
from ._fields import check_functions, check_sizes
from ._inputs import Activation, activate, as_array, as_features, initialize, unpack_tuple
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

    def initial_carry(self, x: Tree, params: Params) -> Tree:
        """The carry before the first step, whose input is `x`: any tree of arrays."""
        raise ArgumentTypeError("a cell needs a method initial_carry(self, x, params).")

    def step(self, x: Tree, carry: Tree, params: Params, state: State) -> tuple[Tree, Tree, State]:
        """`(y, carry, state)` after one step. The carry keeps its shapes and dtypes."""
        raise ArgumentTypeError("a cell needs a method step(self, x, carry, params, state).")

    def _checked_carry(self, carry: Tree, x: Array, params: Params) -> Tree:
        """A carry that a caller gave, checked and cast."""
        return carry

    def _params_for_loop(self, params: Params) -> Tree:
        """The cell's parameters, copied out of the model's flat vector. With a view of that vector,
        the backward pass would add a gradient of the whole model's size at every step."""
        return params.copy() if isinstance(params, ComponentArray) else params

    def _first_carry(self, x: Tree, carry: Tree, params: Params) -> Tree:
        if carry is None:
            return self.initial_carry(x, params)
        if _is_mask(carry) and not _is_mask(self.initial_carry(x, params)):
            raise ArgumentTypeError(f"in the input (x, carry), the carry is boolean. {NO_MASKS}")
        return self._checked_carry(carry, x, params)

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        x, carry = split_carry(x)
        if isinstance(x, Padded):
            raise ArgumentTypeError("a cell takes one step, got a Padded. Use nn.Recurrence(cell).")
        y, carry, state = self.step(x, self._first_carry(x, carry, params), params, state)
        return (y, carry), state


def _is_mask(carry: object) -> bool:
    leaves = trees.leaves(carry)
    return bool(leaves) and all(is_numeric(x) and unwrap(x).dtype == bool for x in leaves)


def split_carry(x: Tree) -> tuple[Operand, Tree]:
    """The array and the carry, or None, in an input that is `x` or `(x, carry)`."""
    x, carry = unpack_tuple(x, (2,), "(x, carry)") if isinstance(x, tuple) else (x, None)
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
    _CARRY_PARAMETERS: ClassVar[tuple[str, ...]] = ("initial_hidden",)

    def __post_init__(self) -> None:
        check_sizes(self, "in_features", "hidden_size")
        check_functions(self, "init_weight", "init_bias")

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        hidden, rows = self.hidden_size, self._GATES * self.hidden_size
        params = {
            "weight_ih": initialize(self.init_weight, rng, (rows, self.in_features), hidden),
            "weight_hh": initialize(self.init_weight, rng, (rows, hidden), hidden),
        }
        for name in ("bias_ih", "bias_hh") if self.bias else ():
            params[name] = initialize(self.init_bias, rng, (rows,), hidden)
        for name in self._CARRY_PARAMETERS if self.learn_initial_carry else ():
            params[name] = np.zeros(hidden)
        return params

    def initial_carry(self, x: Tree, params: Params) -> Tree:
        weight, shape = own_entry(params, "weight_hh"), (*x.shape[:-1], self.hidden_size)
        parts = [
            np.broadcast_to(own_entry(params, name), shape).copy()
            if self.learn_initial_carry
            else np.zeros(shape, weight.dtype, like=weight)
            for name in self._CARRY_PARAMETERS
        ]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def _checked_carry(self, carry: Tree, x: Array, params: Params) -> Tree:
        hidden = as_array(carry, own_entry(params, "weight_hh").dtype)
        wanted = (*x.shape[:-1], self.hidden_size)
        if hidden.shape != wanted:
            raise ShapeError(
                f"expected a carry of shape {wanted}, got {hidden.shape}. "
                "For a batch of another size, start again without a carry."
            )
        return hidden

    def _params_for_loop(self, params: Params) -> Tree:
        # A dict is cheaper still, but a user's `step` may read `params.weight_ih`.
        own = type(self).step.__module__ == __name__ and isinstance(params, ComponentArray)
        return params.to_dict() if own else super()._params_for_loop(params)

    def _project_input(self, x: Array, params: Params, *biases: str) -> Array:
        weight = own_entry(params, "weight_ih")
        return self._add_biases(
            as_features(x, self.in_features, weight.dtype) @ weight.T, params, *biases
        )

    def _add_biases(self, product: Array, params: Params, *biases: str) -> Array:
        for name in biases if self.bias else ():
            product = product + own_entry(params, name)
        return product

    def _preactivation(self, x: Array, hidden: Array, params: Params) -> Array:
        # The terms that do not depend on the carry are summed first, so that the compiler can
        # hoist them out of the loop over time.
        from_input = self._project_input(x, params, "bias_ih", "bias_hh")
        return from_input + hidden @ own_entry(params, "weight_hh").T

    def _split_gates(self, values: Array) -> list[Array]:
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

    def step(self, x: Tree, carry: Tree, params: Params, state: State) -> tuple[Array, Tree, State]:
        hidden = activate(self.activation, self._preactivation(x, carry, params))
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
    _CARRY_PARAMETERS = ("initial_hidden", "initial_memory")

    def _checked_carry(self, carry: Tree, x: Array, params: Params) -> Tree:
        hidden, memory = unpack_tuple(carry, (2,), "(x, (hidden, memory))")
        return super()._checked_carry(hidden, x, params), super()._checked_carry(memory, x, params)

    def step(self, x: Tree, carry: Tree, params: Params, state: State) -> tuple[Array, Tree, State]:
        hidden, memory = carry
        input_gate, forget_gate, candidate, output_gate = self._split_gates(
            self._preactivation(x, hidden, params)
        )
        memory = ops.sigmoid(forget_gate) * memory + ops.sigmoid(input_gate) * np.tanh(candidate)
        hidden = ops.sigmoid(output_gate) * np.tanh(memory)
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

    def step(self, x: Tree, carry: Tree, params: Params, state: State) -> tuple[Array, Tree, State]:
        from_input = self._split_gates(self._project_input(x, params, "bias_ih"))
        from_hidden = self._split_gates(
            self._add_biases(carry @ own_entry(params, "weight_hh").T, params, "bias_hh")
        )
        reset = ops.sigmoid(from_input[0] + from_hidden[0])
        update = ops.sigmoid(from_input[1] + from_hidden[1])
        candidate = np.tanh(from_input[2] + reset * from_hidden[2])
        hidden = candidate + update * (carry - candidate)
        return hidden, hidden, state
