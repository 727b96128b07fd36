"""Lowerings that move, reduce, index and multiply whole arrays."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ... import _primitives as P
from ..._core import Node, Shape
from ..._primitives.regions import as_slices, coverage
from ..accelerator.evaluation import GraphRun, Lowering, as_concatenation, ascending, simple


def _slice(x: Array, *, region: P.Region) -> Array:
    region, axes = ascending(region)
    starts, stops, steps = ([getattr(r, end) for r in region] for end in ("start", "stop", "step"))
    return lax.rev(lax.slice(x, starts, stops, steps), axes)


def _update(x: Array, update: Array, *, region: P.Region) -> Array:
    if all(r.step == 1 or len(r) == 1 for r in region):
        return lax.dynamic_update_slice(x, update, [r.start for r in region])
    return x.at[as_slices(region)].set(update)


def _assemble(*pieces: Array, shape: Shape, regions: tuple[P.Region, ...]) -> Array:
    if tiling := as_concatenation(shape, regions):
        return jnp.concatenate([pieces[place] for place in tiling[1]], tiling[0])
    result, disjoint = jnp.zeros(shape, pieces[0].dtype), coverage(shape, regions)[0]
    for piece, region in zip(pieces, regions, strict=True):
        total = piece if disjoint else _slice(result, region=region) + piece
        result = _update(result, total, region=region)
    return result


def _unfold(run: GraphRun, node: Node, x: Array) -> Array:
    window = node.params["window"]
    for axis, (size, stride, dilation) in enumerate(
        zip(*window, strict=True), x.ndim - len(window.size)
    ):
        reach = (node.outputs[0].shape[axis] - 1) * stride + 1
        starts = range(0, size * dilation, dilation)
        x = jnp.stack([lax.slice_in_dim(x, s, s + reach, stride, axis) for s in starts], -1)
    return x


def _fold(run: GraphRun, node: Node, x: Array) -> Array:
    window, shape = node.params["window"], node.outputs[0].shape
    first, zero = len(shape) - len(window.size), jnp.zeros((), x.dtype)
    for axis in reversed(range(first, len(shape))):
        size, stride, dilation = (field[axis - first] for field in window)
        spare = shape[axis] - (x.shape[axis] - 1) * stride - 1
        widths, parts = [(0, 0, 0)] * (x.ndim - 1), []
        for offset in range(size):
            widths[axis] = (offset * dilation, spare - offset * dilation, stride - 1)
            parts.append(lax.pad(x[..., offset], zero, widths))
        x = sum(parts[1:], parts[0])
    return x


def _reduction(function: Callable[..., Array]) -> Lowering:
    return simple(lambda x, *, axes: function(x, axes).astype(x.dtype))


def _cumulative(x: Array, *, operation: str, axis: int) -> Array:
    if x.dtype == bool:
        either = operation in ("add", "maximum")
        return (lax.cummax if either else lax.cummin)(x.astype(np.uint8), axis) != 0
    functions = {"add": "cumsum", "multiply": "cumprod", "maximum": "cummax", "minimum": "cummin"}
    return getattr(lax, functions[operation])(x, axis)


def _contract(left: Array, right: Array, *, labels: P.Labels) -> Array:
    both = [label for label in labels.left if label in labels.right]
    shared = [label for label in both if label in labels.result]
    summed = [label for label in both if label not in labels.result]
    numbers = tuple(
        tuple(tuple(own.index(label) for label in group) for own in labels[:2])
        for group in (summed, shared)
    )
    product = lax.dot_general(left, right, numbers, precision=lax.Precision.HIGHEST)
    order = shared + [label for label in labels.left + labels.right if label not in both]
    return product.transpose([order.index(label) for label in labels.result])


def _fft(x: Array, *, transform: str, axis: int, length: int, norm: str) -> Array:
    return getattr(jnp.fft, transform)(x, length, axis, norm)


def _clamped(x: Array, indices: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(jnp.clip(index, 0, n - 1) for index, n in zip(indices, x.shape, strict=False))


def _gather(x: Array, *indices: Array) -> Array:
    return x.at[_clamped(x, indices)].get(mode="promise_in_bounds")


def _scatter(x: Array, updates: Array, *indices: Array, operation: str) -> Array:
    where = _clamped(x, indices)
    if operation == "set" and where[0].size > 1:
        # XLA writes in any order. So all writes to one element are given the value of the last,
        # which is the one that NumPy keeps.
        order = jnp.arange(where[0].size).reshape(where[0].shape)
        last = jnp.zeros(x.shape[: len(where)], order.dtype).at[where].max(order)
        updates = updates.reshape(order.size, *x.shape[len(where) :])[last[where]]
    if x.dtype == bool:
        operation = {"add": "maximum", "multiply": "minimum"}.get(operation, operation)
    method = {"maximum": "max", "minimum": "min"}.get(operation, operation)
    return getattr(x.at[where], method)(updates, mode="promise_in_bounds")


LOWERINGS: dict[str, Lowering] = {
    "reshape": simple(lambda x, *, shape: x.reshape(shape)),
    "transpose": simple(lambda x, *, order: x.transpose(order)),
    "broadcast": simple(
        lambda x, *, shape, axes: lax.broadcast_in_dim(x, shape, P.without(range(len(shape)), axes))
    ),
    "slice": simple(_slice),
    "update": simple(_update),
    "assemble": simple(_assemble),
    "unfold": _unfold,
    "fold": _fold,
    "reduce_sum": _reduction(jnp.sum),
    "reduce_product": _reduction(jnp.prod),
    "reduce_max": _reduction(jnp.max),
    "reduce_min": _reduction(jnp.min),
    "cumulative": simple(_cumulative),
    "argsort": simple(lambda x, *, axis: jnp.argsort(x, axis, stable=True).astype(np.int64)),
    "real": simple(lax.real),
    "imag": simple(lax.imag),
    "complex": simple(lax.complex),
    "conjugate": simple(lax.conj),
    "fft": simple(_fft),
    "contract": simple(_contract),
    "gather": simple(_gather),
    "scatter": simple(_scatter),
}
