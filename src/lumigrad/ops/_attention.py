"""Batched matrix products and attention."""

import itertools
import math
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import BOOL, ArrayType, Shape, Value
from .._core.errors import ArgumentTypeError, ShapeError
from .._numpy_api import wrap
from .._primitives.barrier import barrier
from ..random._keys import as_shape
from ._dropout import dropout_at
from ._operands import broadcast_option, floating, quiet, rate, real, require, scalar, scaled
from ._results import deliver
from ._softmax import softmax_of

_ATTENTION = "scaled_dot_product_attention"
_LEAST_BAND = 96
_MOST_BANDS = 4


def _batch_shape(*shapes: Shape) -> Shape | None:
    """What the axes before the last two broadcast to, if these are all stacks of matrices."""
    try:
        common = np.broadcast_shapes(*[shape[:-2] for shape in shapes])
    except ValueError:
        return None
    return common if min(map(len, shapes)) >= 2 else None


def _product(left: Value, right: Value, batch: Shape, on_right: str = "kj") -> Value:
    """Matrix products over `batch`. An operand shared along a batch axis simply lacks that label,
    so its gradient is one product, with no sum afterwards."""
    operands, labels = [], []
    for operand, matrix in ((left, "ik"), (right, on_right)):
        own = list(enumerate(operand.shape[:-2], len(batch) + 2 - len(operand.shape)))
        kept = [axis for axis, size in own if size == batch[axis]]
        operands.append(P.reshape(operand, (*[batch[axis] for axis in kept], *operand.shape[-2:])))
        labels.append([*kept, *matrix])
    return P.contract(operands[0], operands[1], labels[0], labels[1], [*range(len(batch)), *"ij"])


@quiet
def batched_matmul(a: Any, b: Any, *, out: Any = None) -> Any:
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
    a, b = floating(what, a, b)
    batch = _batch_shape(a.shape, b.shape)
    if batch is None or a.shape[-1] != b.shape[-2]:
        raise ShapeError(
            f"{what}: expected shapes (..., M, K) and (..., K, N) whose leading axes broadcast, "
            f"got {a.shape} and {b.shape}."
        )
    return deliver(what, _product(a, b, batch), out)


def _grouped(query: Value, key: Value, value: Value) -> list[Value] | None:
    """With the heads split into (shared head, member), if runs of query heads share a key head."""
    if min(len(x.shape) for x in (query, key, value)) < 3:
        return None
    heads, shared = query.shape[-3], key.shape[-3]
    if not 1 < shared < heads or heads % shared or value.shape[-3] != shared:
        return None
    return [
        P.reshape(x, (*x.shape[:-3], shared, x.shape[-3] // shared, *x.shape[-2:]))
        for x in (query, key, value)
    ]


def _mask(mask: Any, shape: Shape) -> Value:
    if (dtype := real(_ATTENTION, mask).dtype) != BOOL:
        raise ArgumentTypeError(
            f"{_ATTENTION}: expected a boolean mask, true where a query may attend, got "
            f"{dtype}. Pass an additive mask as bias."
        )
    return _option("mask", mask, ArrayType(shape, BOOL))


def _option(name: str, item: Value, scores: ArrayType) -> Value:
    """`item`, which must broadcast to the scores. It is cut into bands before it does, so that
    neither it nor its gradient is ever as large as those."""
    broadcast_option(_ATTENTION, name, item, scores)
    own = real(_ATTENTION, item).shape
    return broadcast_option(
        _ATTENTION, name, item, ArrayType((1, 1, *own)[-max(len(own), 2) :], scores.dtype)
    )


def _band(option: Value, rows: range, columns: range, shape: Shape) -> Value:
    for axis, run in ((-2, rows), (-1, columns)):
        option = option if option.shape[axis] == 1 else _steps(option, run, axis)
    return P.broadcast_to(option, shape)


def _causal_bands(queries: int, keys: int) -> list[tuple[range, range]]:
    """Runs of queries, each with the keys that its last one sees. No scores are computed for the
    rest. More bands would skip more, but each has kernels of its own to compile."""
    count = min(min(queries, keys) // _LEAST_BAND, _MOST_BANDS)
    if count < 2:
        return [(range(queries), range(keys))]
    step = round(min(queries, keys) / count / 32) * 32
    edges = [*range(0, count * step, step), queries]
    return [(range(a, b), range(min(b, keys))) for a, b in itertools.pairwise(edges)]


def _pairs(rows: Value, columns: Value, query: Value) -> list[Value]:
    """Numbers for the queries and for the keys, each spread over all pairs of those."""
    shape = (*rows.shape, *columns.shape)
    if shape[-2] * shape[-1] >= _LEAST_BAND**2:
        # Behind a barrier they are traced, so what is made from them is no constant of that shape.
        _, rows, columns = barrier([P.stop_gradient(query), rows, columns])
    return [P.broadcast(rows, shape, (len(shape) - 1,)), P.broadcast_to(columns, shape)]


def _numbers(run: range, dtype: type[np.integer]) -> Value:
    return np.arange(run.start, run.stop, dtype=dtype)


def _past(rows: range, columns: range, query: Value) -> Value:
    asking, seen = _pairs(_numbers(rows, np.int32), _numbers(columns, np.int32), query)
    return P.less_equal(seen, asking)


def _positions(shape: Shape, rows: range, columns: range, query: Value) -> Value:
    """Where a band's scores lie among all scores, which have this `shape`."""
    *leading, keys = as_shape(shape, _ATTENTION)
    starts = np.arange(math.prod(leading), dtype=np.uint32).reshape(leading) * np.uint32(keys)
    own = starts[..., rows.start : rows.stop]
    return P.add(*_pairs(own, _numbers(columns, np.uint32), query))


def _steps(x: Value, run: range, axis: int = -2) -> Value:
    return P.take_range(x, len(x.shape) + axis, run.start, run.stop)


@quiet
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    *,
    mask: Any = None,
    bias: Any = None,
    causal: bool = False,
    scale: Any = None,
    dropout: Any = 0.0,
    dropout_key: Any = None,
    return_weights: bool = False,
) -> Any:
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
    given = floating(_ATTENTION, query, key, value)
    grouped = _grouped(*given)
    query, key, value = grouped or given
    batch = _batch_shape(query.shape, key.shape, value.shape)
    if batch is None or query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ShapeError(
            f"{_ATTENTION}: expected query (..., H, L, E), key (..., G, S, E) and value "
            f"(..., G, S, V) where G divides H, got {', '.join(str(x.shape) for x in given)}."
        )
    heads = (*batch[:-2], batch[-2] * batch[-1]) if grouped else batch
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    query = scaled(query, scalar(_ATTENTION, "scale", scale))
    query = P.broadcast_to(query, (*batch, *query.shape[-2:]))
    queries, keys = query.shape[-2], key.shape[-2]
    shape = (*heads, queries, keys)
    if bias is not None:
        bias = _option("bias", bias, ArrayType(shape, query.dtype))
    mask = None if mask is None else _mask(mask, shape)
    p = rate(_ATTENTION, "dropout", dropout)
    if dropout_key is None:
        require(_ATTENTION, "dropout", p, P.equal(p, 0), "0 unless there is a dropout_key")

    def weights_of(rows: range, columns: range) -> Value:
        products = _product(_steps(query, rows), _steps(key, columns), batch, "jk")
        scores = P.reshape(products, (*heads, len(rows), len(columns)))
        if bias is not None:
            scores = P.add(scores, _band(bias, rows, columns, scores.shape))
        allowed = None if mask is None else _band(mask, rows, columns, scores.shape)
        if causal:
            past = P.broadcast_to(_past(rows, columns, query), scores.shape)
            allowed = past if allowed is None else P.bitwise_and(allowed, past)
        if allowed is not None:
            scores = P.select(allowed, scores, -math.inf)
        weights = softmax_of(scores, (len(heads) + 1,), mask is not None or bias is not None)
        if dropout_key is None:
            return weights
        return dropout_at(dropout_key, weights, p, _positions(shape, rows, columns, query))

    bands = [(range(queries), range(keys))]
    if causal and not return_weights:
        bands = _causal_bands(queries, keys)
    parts = []
    for rows, columns in bands:
        weights = weights_of(rows, columns)
        factor = P.reshape(weights, (*batch, *weights.shape[-2:]))
        parts.append(_product(factor, _steps(value, columns), batch))
    result = P.concatenate(parts, len(batch)) if len(parts) > 1 else parts[0]
    result = wrap(P.reshape(result, (*heads, *result.shape[-2:])))
    return (result, wrap(weights)) if return_weights else result
