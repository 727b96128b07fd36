"""Batched matrix products and attention.

Long causal attention is computed in blocks of consecutive queries. A block gets only the keys that
its last query sees, which skips most of the masked triangle of scores.
"""

import itertools
import math
from typing import Literal, TypedDict, Unpack, overload

import numpy as np

from .. import _primitives as P
from .._core import BOOL, ArrayType, Shape, Value
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.typing import Array, ArrayLike, Key, Operand, Scalar, Tree
from .._numpy_api import wrap
from .._primitives.barrier import barrier
from ..random._keys import as_shape
from ._arithmetic import ignore_float_errors, scaled
from ._dropout import dropout_at
from ._operands import as_floating, as_fraction, as_real, as_scalar, broadcast_option, require
from ._results import as_result
from ._softmax import softmax_of

_ATTENTION = "scaled_dot_product_attention"
_MIN_BLOCK_ROWS = 96
_MAX_BLOCKS = 4


class _AttentionOptions(TypedDict, total=False):
    mask: ArrayLike | None
    bias: ArrayLike | None
    causal: bool
    scale: Scalar | None
    dropout: Scalar
    dropout_key: Key | None


def _batch_shape(*shapes: Shape) -> Shape | None:
    """What the axes before the last two broadcast to, if these are all stacks of matrices."""
    try:
        common = np.broadcast_shapes(*[shape[:-2] for shape in shapes])
    except ValueError:
        return None
    return common if min(map(len, shapes)) >= 2 else None


def _stacked_matmul(left: Value, right: Value, batch: Shape, right_labels: str = "kj") -> Value:
    """Matrix products over `batch`. An operand shared along a batch axis simply lacks that label,
    so its gradient is one product, with no sum afterwards."""
    operands, labels = [], []
    for operand, matrix in ((left, "ik"), (right, right_labels)):
        own = list(enumerate(operand.shape[:-2], len(batch) + 2 - len(operand.shape)))
        kept = [axis for axis, size in own if size == batch[axis]]
        operands.append(P.reshape(operand, (*[batch[axis] for axis in kept], *operand.shape[-2:])))
        labels.append([*kept, *matrix])
    return P.contract(operands[0], operands[1], labels[0], labels[1], [*range(len(batch)), *"ij"])


@ignore_float_errors
def batched_matmul(a: ArrayLike, b: ArrayLike, *, out: Array | None = None) -> Array:
    """Multiply stacks of matrices, whose leading axes broadcast.

    Args:
        a: An array of shape (..., M, K).
        b: An array of shape (..., K, N).
        out: An array to write the result into, which is then returned.

    Returns:
        An array of shape (..., M, N).

    Example:
        >>> ops.batched_matmul(np.ones((5, 2, 3)), np.ones((3, 4))).shape
        (5, 2, 4)
    """
    what = "batched_matmul"
    a, b = as_floating(what, a, b)
    batch = _batch_shape(a.shape, b.shape)
    if batch is None or a.shape[-1] != b.shape[-2]:
        raise ShapeError(
            f"{what}: expected shapes (..., M, K) and (..., K, N) whose leading axes broadcast, "
            f"got {a.shape} and {b.shape}."
        )
    return as_result(what, _stacked_matmul(a, b, batch), out)


def _group_heads(query: Value, key: Value, value: Value) -> list[Value] | None:
    """For grouped-query attention, the operands with their head axis split into (key head, query
    head within its group). None if the heads are not grouped."""
    if min(len(x.shape) for x in (query, key, value)) < 3:
        return None
    heads, shared = query.shape[-3], key.shape[-3]
    if not 1 < shared < heads or heads % shared or value.shape[-3] != shared:
        return None
    return [
        P.reshape(x, (*x.shape[:-3], shared, x.shape[-3] // shared, *x.shape[-2:]))
        for x in (query, key, value)
    ]


def _mask(mask: Operand, shape: Shape) -> Value:
    if (dtype := as_real(_ATTENTION, mask).dtype) != BOOL:
        raise ArgumentTypeError(
            f"{_ATTENTION}: expected a boolean mask, true where a query may attend, got "
            f"{dtype}. Pass an additive mask as bias."
        )
    return _score_operand("mask", mask, ArrayType(shape, BOOL))


def _score_operand(name: str, item: Value, scores: ArrayType) -> Value:
    """A mask or bias, checked against the scores but left in its own shape. It is broadcast block
    by block, so that neither it nor its gradient is ever as large as all the scores."""
    broadcast_option(_ATTENTION, name, item, scores)
    own = as_real(_ATTENTION, item).shape
    return broadcast_option(
        _ATTENTION, name, item, ArrayType((1, 1, *own)[-max(len(own), 2) :], scores.dtype)
    )


def _slice_to_block(operand: Value, rows: range, columns: range, shape: Shape) -> Value:
    for axis, span in ((-2, rows), (-1, columns)):
        operand = operand if operand.shape[axis] == 1 else _slice(operand, span, axis)
    return P.broadcast_to(operand, shape)


def _causal_blocks(queries: int, keys: int) -> list[tuple[range, range]]:
    """The queries and the keys of each block. More blocks would skip more of the scores, but each
    has kernels of its own to compile."""
    count = min(min(queries, keys) // _MIN_BLOCK_ROWS, _MAX_BLOCKS)
    if count < 2:
        return [(range(queries), range(keys))]
    step = round(min(queries, keys) / count / 32) * 32
    edges = [*range(0, count * step, step), queries]
    return [(range(a, b), range(min(b, keys))) for a, b in itertools.pairwise(edges)]


def _outer_grid(rows: Value, columns: Value, query: Value) -> list[Value]:
    """`rows` and `columns`, each broadcast to the shape of their outer product."""
    shape = (*rows.shape, *columns.shape)
    if shape[-2] * shape[-1] >= _MIN_BLOCK_ROWS**2:
        # A barrier with `query` makes them traced. Otherwise whatever is computed from them would
        # be folded into a constant as large as the scores.
        _, rows, columns = barrier([P.stop_gradient(query), rows, columns])
    return [P.broadcast(rows, shape, (len(shape) - 1,)), P.broadcast_to(columns, shape)]


def _arange(span: range, dtype: type[np.integer]) -> Value:
    return np.arange(span.start, span.stop, dtype=dtype)


def _causal_mask(rows: range, columns: range, query: Value) -> Value:
    query_index, key_index = _outer_grid(_arange(rows, np.int32), _arange(columns, np.int32), query)
    return P.less_equal(key_index, query_index)


def _flat_positions(shape: Shape, rows: range, columns: range, query: Value) -> Value:
    """The flat index of each of a block's scores among all scores, which have this `shape`."""
    *leading, keys = as_shape(shape, _ATTENTION)
    starts = np.arange(math.prod(leading), dtype=np.uint32).reshape(leading) * np.uint32(keys)
    own = starts[..., rows.start : rows.stop]
    return P.add(*_outer_grid(own, _arange(columns, np.uint32), query))


def _slice(x: Value, span: range, axis: int = -2) -> Value:
    return P.take_range(x, len(x.shape) + axis, span.start, span.stop)


@overload
def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    *,
    return_weights: Literal[False] = False,
    **options: Unpack[_AttentionOptions],
) -> Array: ...
@overload
def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    *,
    return_weights: Literal[True],
    **options: Unpack[_AttentionOptions],
) -> tuple[Array, Array]: ...
@overload
def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    *,
    return_weights: bool,
    **options: Unpack[_AttentionOptions],
) -> Tree: ...
@ignore_float_errors
def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    causal: bool = False,
    scale: Scalar | None = None,
    dropout: Scalar = 0.0,
    dropout_key: Key | None = None,
    return_weights: bool = False,
) -> Tree:
    """Attention: `softmax(scale * query @ key.T + bias) @ value`.

    Args:
        query: An array of shape (..., heads, T, features).
        key: An array of shape (..., heads, S, features). If keys and values have fewer heads, each
            serves a run of query heads.
        value: An array of shape (..., heads, S, value_features).
        mask: Booleans that broadcast to (..., heads, T, S), true where a query may attend to a key.
            A query with no such key gives zeros.
        bias: Numbers that are added to the scores, and broadcast as `mask` does.
        causal: Let query `i` see only the keys 0 to `i`.
        scale: The factor of the scores. By default, `1 / sqrt(features)`.
        dropout: The probability that a weight is dropped.
        dropout_key: A key from `lg.random`, which dropout needs.
        return_weights: Also return the weights, of shape (..., heads, T, S).

    Returns:
        An array of shape (..., heads, T, value_features), or `(result, weights)`.

    Example:
        >>> x, value = np.zeros((1, 2, 4)), np.array([[[2.0], [4.0]]])
        >>> print(ops.scaled_dot_product_attention(x, x, value, causal=True).ravel())
        [2. 3.]
    """
    given = as_floating(_ATTENTION, query, key, value)
    grouped = _group_heads(*given)
    query, key, value = grouped or given
    batch = _batch_shape(query.shape, key.shape, value.shape)
    if batch is None or query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ShapeError(
            f"{_ATTENTION}: expected query (..., H, L, E), key (..., G, S, E) and value "
            f"(..., G, S, V) where G divides H, got {', '.join(str(x.shape) for x in given)}."
        )
    heads = (*batch[:-2], batch[-2] * batch[-1]) if grouped else batch
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    query = scaled(query, as_scalar(_ATTENTION, "scale", scale))
    query = P.broadcast_to(query, (*batch, *query.shape[-2:]))
    queries, keys = query.shape[-2], key.shape[-2]
    shape = (*heads, queries, keys)
    if bias is not None:
        bias = _score_operand("bias", bias, ArrayType(shape, query.dtype))
    mask = None if mask is None else _mask(mask, shape)
    p = as_fraction(_ATTENTION, "dropout", dropout)
    if dropout_key is None:
        require(_ATTENTION, "dropout", p, P.equal(p, 0), "0 unless there is a dropout_key")

    def weights_of(rows: range, columns: range) -> Value:
        products = _stacked_matmul(_slice(query, rows), _slice(key, columns), batch, "jk")
        scores = P.reshape(products, (*heads, len(rows), len(columns)))
        if bias is not None:
            scores = P.add(scores, _slice_to_block(bias, rows, columns, scores.shape))
        allowed = None if mask is None else _slice_to_block(mask, rows, columns, scores.shape)
        if causal:
            visible = P.broadcast_to(_causal_mask(rows, columns, query), scores.shape)
            allowed = visible if allowed is None else P.bitwise_and(allowed, visible)
        if allowed is not None:
            scores = P.select(allowed, scores, -math.inf)
        weights = softmax_of(scores, (len(heads) + 1,), mask is not None or bias is not None)
        if dropout_key is None:
            return weights
        return dropout_at(dropout_key, weights, p, _flat_positions(shape, rows, columns, query))

    blocks = [(range(queries), range(keys))]
    if causal and not return_weights:
        blocks = _causal_blocks(queries, keys)
    parts = []
    for rows, columns in blocks:
        weights = weights_of(rows, columns)
        factor = P.reshape(weights, (*batch, *weights.shape[-2:]))
        parts.append(_stacked_matmul(factor, _slice(value, columns), batch))
    result = P.concatenate(parts, len(batch)) if len(parts) > 1 else parts[0]
    result = wrap(P.reshape(result, (*heads, *result.shape[-2:])))
    return (result, wrap(weights)) if return_weights else result
