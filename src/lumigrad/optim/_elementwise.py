"""Applying an elementwise update, such as Adam's, to every leaf of a tree of parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from .. import _primitives as P
from .._core import is_tracing, trees
from .._core.errors import ArgumentTypeError, ShapeError
from .._core.typing import Array, Operand, Params, Tree
from .._numpy_api import Traced, unwrap, wrap_like
from ._optimizer import Optimizer
from ._scalars import is_known_zero, weak_scalar

# (gradient, parameter, *buffers) -> (update, *buffers)
ElementwiseUpdate: TypeAlias = Callable[..., Sequence[Array]]

# In eager code, large arrays are updated in blocks of this size, so that temporaries stay in cache.
BLOCK = 1 << 15
_DTYPES = (np.float32, np.float64, np.complex64, np.complex128)


def make_buffers(params: Params, *names: str, fill: float = 0.0) -> dict[str, Tree]:
    """For each name, a tree like `params` that is full of `fill`."""

    def filled(leaf: Operand) -> Operand:
        if not isinstance(leaf, float | complex) and getattr(leaf, "dtype", None) not in _DTYPES:
            came = getattr(leaf, "dtype", type(leaf).__name__)
            raise ArgumentTypeError(
                f"parameters must be float32 or float64, or complex, got {came}."
            )
        if is_known_zero(fill):
            return np.zeros_like(leaf)
        return np.full_like(leaf, fill * (1 + 1j) if np.iscomplexobj(leaf) else fill)

    return {name: trees.map_leaves(filled, params) for name in names}


def state_entry(owner: Optimizer, opt_state: Tree, name: str) -> Tree:
    if not isinstance(opt_state, Mapping) or name not in opt_state:
        raise ArgumentTypeError(
            f"{type(owner).__name__}: expected a state with the entry {name!r}. Make it with "
            "init(params), and call update(grads, opt_state, params, step)."
        )
    return opt_state[name]


def add_weight_decay(gradient: Array, parameter: Array, weight_decay: float) -> Array:
    """`gradient + weight_decay * parameter`."""
    if is_known_zero(weight_decay):
        return gradient
    total = gradient + weak_scalar(weight_decay) * parameter
    if isinstance(weight_decay, Traced):
        # A traced zero has to act as a known one does, also on an infinite parameter.
        return np.where(weight_decay == 0, gradient, total)
    return total


def moving_average(old: Array, new: Array, beta: float) -> Array:
    """One step of an exponential moving average."""
    return weak_scalar(beta) * old + (1 - weak_scalar(beta)) * new


def map_elementwise(
    owner: Optimizer,
    update_leaf: ElementwiseUpdate,
    grads: Tree,
    params: Params,
    opt_state: Tree = (),
    *names: str,
) -> tuple[Tree, dict[str, Tree]]:
    """The updates, and the new values of the buffers `names` in `opt_state`."""
    kind = type(owner).__name__
    parameters, structure = trees.flatten(params)
    columns = [trees.flatten_like(structure, grads, f"{kind}: the gradients"), parameters]
    for name in names:
        buffer = state_entry(owner, opt_state, name)
        columns.append(trees.flatten_like(structure, buffer, f"{kind}: {name}"))
    rows = []
    for gradient, parameter, *buffers in zip(*columns, strict=True):
        for name, other in zip(("gradient", *names), (gradient, *buffers), strict=True):
            if np.shape(other) != np.shape(parameter):
                raise ShapeError(
                    f"{kind}: a parameter of shape {np.shape(parameter)} needs a {name} of "
                    f"that shape, got {np.shape(other)}."
                )
        dtype = np.result_type(parameter)
        if hasattr(gradient, "astype") and gradient.dtype != dtype:
            gradient = gradient.astype(dtype)
        rows.append(
            on_real_and_imaginary(partial(_in_blocks, update_leaf), gradient, parameter, *buffers)
        )
    updates, *new = (structure.unflatten(row[i] for row in rows) for i in range(len(names) + 1))
    return updates, dict(zip(names, new, strict=True))


def on_real_and_imaginary(update_leaf: ElementwiseUpdate, *leaves: Operand) -> Sequence[Array]:
    """`update_leaf(*leaves)`. As in PyTorch, a complex parameter counts as two real ones."""
    if not any(map(np.iscomplexobj, leaves)):
        return update_leaf(*leaves)
    pairs = zip(update_leaf(*map(np.real, leaves)), update_leaf(*map(np.imag, leaves)), strict=True)
    return [wrap_like(P.make_complex(unwrap(x), unwrap(y)), x) for x, y in pairs]


def _in_blocks(update_leaf: ElementwiseUpdate, *leaves: Operand) -> Sequence[Array]:
    first = leaves[0]
    if is_tracing() or any(type(leaf) is not np.ndarray for leaf in leaves) or first.size <= BLOCK:
        return _update_and_flush(update_leaf, *leaves)
    flat = [leaf.reshape(-1) for leaf in leaves]
    results = [np.empty(first.size, first.dtype) for _ in leaves[1:]]
    for start in range(0, first.size, BLOCK):
        block = slice(start, start + BLOCK)
        parts = _update_and_flush(update_leaf, *(leaf[block] for leaf in flat))
        for result, part in zip(results, parts, strict=True):
            result[block] = part
    return [result.reshape(first.shape) for result in results]


def _update_and_flush(update_leaf: ElementwiseUpdate, *leaves: Operand) -> list[Array]:
    update, *new_buffers = update_leaf(*leaves)
    return [update, *map(flushed, new_buffers)]


def flushed(buffer: Array) -> Array:
    """`buffer` with zeros in place of subnormal numbers, which processors take many times longer
    over. A moving average whose gradient stays zero would decay into them and stay there."""
    return np.where(np.abs(buffer) < _smallest_normal(buffer), 0, buffer)


def _smallest_normal(values: Array) -> float:
    return float(np.finfo(getattr(values, "dtype", float)).smallest_normal)
