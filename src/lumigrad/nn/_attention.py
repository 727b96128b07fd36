"""Multi-head attention."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from .. import ops
from .._core import Value
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.typing import Array, Operand, Params, State, Tree
from ..init import glorot_uniform, zeros
from ..ops._padded import Padded, common_mask, padded_like, zero_padding
from ._containers import LayerLike, as_layer
from ._dropout import next_key, random_state
from ._entries import own_entry
from ._fields import check_divides, check_number, check_sizes, set_field
from ._inputs import as_array, as_features, unpack_tuple
from ._layer import Layer, call_child
from ._linear import Dense

_SEPARATE_WEIGHTS = ("q_proj_weight", "k_proj_weight", "v_proj_weight")
_FORMS = "(query, memory), (query, key, value) or (query, key, value, mask)"


@dataclass(frozen=True)
class MultiHeadAttention(Layer):
    """Attention over sequences `(N, T, size)`, with the parameters of PyTorch's layer.

    The input is `x` for self-attention, `(query, memory)`, `(query, key, value)` or
    `(query, key, value, mask)`. Keys and values have S steps, and the output has the query's shape.
    The padding of `Padded` keys or values is hidden, and a `Padded` query gives a `Padded` output.

    A boolean mask is true where a query may attend, and a floating one is added to the scores. Its
    shape is `(T, S)`, `(N, T, S)` or `(N, heads, T, S)`, or 1 along any axis.

    Args:
        size: The number of features of the queries and of the output.
        heads: The number of heads, which divides `size`.
        dropout: The probability that an attention weight is dropped in training.
        bias: Whether the projections have biases.
        causal: Let query `i` see only the keys 0 to `i`.
        key_size: The number of features of the keys. By default, `size`.
        value_size: The number of features of the values. By default, `size`.
        kv_heads: A divisor of `heads`. With fewer than `heads`, groups of heads share keys and
            values.
        position: A layer, such as a `RotaryPositionEmbedding(size // heads)`, that is applied to
            each head's queries and keys.
        return_weights: Make the output `(y, weights)`, with weights of shape (N, heads, T, S).

    Example:
        >>> layer = nn.MultiHeadAttention(8, heads=2, causal=True)
        >>> layer(np.ones((4, 5, 8)), *lg.setup(layer))[0].shape
        (4, 5, 8)
    """

    size: int
    heads: int
    _: KW_ONLY
    dropout: float = 0.0
    bias: bool = True
    causal: bool = False
    key_size: int | None = None
    value_size: int | None = None
    kv_heads: int | None = None
    position: LayerLike | None = None
    return_weights: bool = False
    out_proj: Dense = field(init=False, repr=False)

    def __post_init__(self) -> None:
        optional = ("key_size", "value_size", "kv_heads")
        check_sizes(self, "size", "heads", *(n for n in optional if getattr(self, n) is not None))
        check_divides(self, "heads", "size")
        if self.kv_heads is not None:
            check_divides(self, "kv_heads", "heads")
        check_number(self, "dropout", high=1)
        if self.position is not None:
            set_field(self, "position", as_layer(self.position, self, "position"))
        set_field(self, "out_proj", Dense(self.size, self.size, bias=self.bias, init_bias=zeros))

    def _weight_shapes(self) -> list[tuple[int, int]]:
        shared = self.size // self.heads * (self.kv_heads or self.heads)
        keys, values = self.key_size or self.size, self.value_size or self.size
        return [(self.size, self.size), (shared, keys), (shared, values)]

    def _is_packed(self) -> bool:
        return len(set(self._weight_shapes())) == 1

    def init_params(self, rng: np.random.Generator) -> dict[str, Tree]:
        shapes = self._weight_shapes()
        if self._is_packed():
            params = {"in_proj_weight": glorot_uniform(rng, (3 * self.size, self.size))}
        else:
            pairs = zip(_SEPARATE_WEIGHTS, shapes, strict=True)
            params = {name: glorot_uniform(rng, shape) for name, shape in pairs}
        if self.bias:
            params["in_proj_bias"] = np.zeros(sum(rows for rows, _ in shapes))
        return params

    def init_state(self, rng: np.random.Generator) -> State:
        return random_state(rng) if self.dropout else {}

    def _project_heads(self, inputs: tuple[Operand, ...], params: Params) -> list[Array]:
        """The queries, keys and values, each `(..., heads, steps, size / heads)`."""
        projected, start, width = [], 0, self.size // self.heads
        shapes = self._weight_shapes()
        for x, name, (rows, columns) in zip(inputs, _SEPARATE_WEIGHTS, shapes, strict=True):
            own_rows = slice(start, start + rows)
            start += rows
            if self._is_packed():
                weight = own_entry(params, "in_proj_weight")[own_rows]
            else:
                weight = own_entry(params, name)
            x = as_features(x, columns, weight.dtype)
            if x.ndim < 2:
                raise ShapeError(f"expected sequences of shape (N, T, {columns}), got {x.shape}.")
            y = x @ weight.T
            if self.bias:
                y = y + own_entry(params, "in_proj_bias")[own_rows]
            projected.append(np.swapaxes(y.reshape(*y.shape[:-1], rows // width, width), -2, -3))
        return projected

    def __call__(self, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
        given = unpack_tuple(x, (2, 3, 4), _FORMS) if isinstance(x, tuple) else (x,)
        inputs = (*given, given[-1], given[-1])[:3]
        (query,), query_mask = _without_padding(inputs[:1])
        memory, key_mask = _without_padding(inputs[1:])
        query, key, value = self._project_heads((query, *memory), params)
        if self.position is not None:
            query, state = call_child("position", self.position, query, params, state)
            key, state = call_child("position", self.position, key, params, state)
        options = _mask_options(given[3] if len(given) == 4 else None, query)
        if query_mask is not None:
            options["mask"] = options.get("mask", True) & query_mask[:, None, :, None]
        if key_mask is not None:
            options["mask"] = options.get("mask", True) & key_mask[:, None, None, :]
        if self.dropout and own_entry(state, "training"):
            options["dropout"] = self.dropout
            options["dropout_key"], state = next_key(state)
        result = ops.scaled_dot_product_attention(
            query, key, value, causal=self.causal, return_weights=self.return_weights, **options
        )
        y = np.swapaxes(result[0] if self.return_weights else result, -2, -3)
        y = y.reshape(*y.shape[:-2], self.size)
        y, state = call_child("out_proj", self.out_proj, y, params, state)
        if query_mask is not None:
            y = padded_like(inputs[0], y, query_mask)
        return (y, result[1]) if self.return_weights else y, state


def _without_padding(inputs: tuple[Value, ...]) -> tuple[tuple[Value, ...], Value | None]:
    """For inputs over the same steps: their arrays, and their mask if one of them is Padded.

    The padding becomes zeros, since an attention weight of 0 would not hide a NaN in it.
    """
    batches = [x for x in inputs if isinstance(x, Padded)]
    if not batches:
        return inputs, None
    if len(batches[0].shape) != 3:
        raise ShapeError(f"expected a Padded of shape (N, T, features), got {batches[0].shape}.")
    mask = common_mask(batches)
    arrays = [x.values if isinstance(x, Padded) else as_array(x) for x in inputs]
    return tuple(zero_padding(x, mask) for x in arrays), mask


def _mask_options(mask: Operand, query: Operand) -> dict[str, Tree]:
    if mask is None:
        return {}
    mask = as_array(mask)
    if mask.dtype.kind not in "bf":
        raise ArgumentTypeError(
            f"expected a boolean or floating mask, got {mask.dtype}. Use mask.astype(bool) if 1 "
            "marks the keys to attend to."
        )
    if mask.ndim == query.ndim - 1:
        mask = mask[..., None, :, :]  # The same for all heads.
    return {"mask": mask} if mask.dtype == bool else {"bias": as_array(mask, query.dtype)}
