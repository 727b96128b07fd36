"""Batched matrix products and attention."""

import math
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import BOOL, ArrayType, Shape, Value
from .._core.errors import ArgumentTypeError, ShapeError
from .._numpy_api import wrap
from ._dropout import dropout_of
from ._operands import broadcast_option, floating, quiet, rate, real, require, scalar, scaled
from ._results import deliver
from ._softmax import softmax_of

_ATTENTION = "scaled_dot_product_attention"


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
    """`(..., M, K) @ (..., K, N)`, where the leading axes broadcast."""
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


def _allowed(mask: Any, causal: bool, shape: Shape) -> Value | None:
    allowed = None
    if mask is not None:
        if (dtype := real(_ATTENTION, mask).dtype) != BOOL:
            raise ArgumentTypeError(
                f"{_ATTENTION}: expected a boolean mask, true where a query may attend, got "
                f"{dtype}. Pass an additive mask as bias."
            )
        allowed = broadcast_option(_ATTENTION, "mask", mask, ArrayType(shape, BOOL))
    if causal:
        past = P.broadcast_to(np.tri(shape[-2], shape[-1], dtype=bool), shape)
        allowed = past if allowed is None else P.bitwise_and(allowed, past)
    return allowed


def _dropped_out(weights: Value, dropout: Any, key: Any) -> Value:
    p = rate(_ATTENTION, "dropout", dropout)
    if key is not None:
        return dropout_of(key, weights, p, tuple(range(len(weights.shape))))
    require(_ATTENTION, "dropout", p, P.equal(p, 0), "0 unless there is a dropout_key")
    return weights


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
    """softmax(scale * query @ key.T + bias) @ value, for inputs `(..., heads, length, features)`.

    `mask` is true where a query may attend to a key; a query with no such key gives zeros. With
    `causal`, query i sees keys 0 to i. `scale` defaults to 1 / sqrt(features). If keys and values
    have fewer heads, each serves a run of query heads. `return_weights` gives `(result, weights)`.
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
    products = _product(P.broadcast_to(query, (*batch, *query.shape[-2:])), key, batch, "jk")
    scores = P.reshape(products, (*heads, *products.shape[-2:]))
    if bias is not None:
        scores = P.add(scores, broadcast_option(_ATTENTION, "bias", bias, scores))
    if (allowed := _allowed(mask, causal, scores.shape)) is not None:
        scores = P.select(allowed, scores, -math.inf)
    weights = softmax_of(scores, (len(heads) + 1,), masked=mask is not None or bias is not None)
    weights = _dropped_out(weights, dropout, dropout_key)
    result = _product(P.reshape(weights, products.shape), value, batch)
    result = wrap(P.reshape(result, (*heads, *result.shape[-2:])))
    return (result, wrap(weights)) if return_weights else result
