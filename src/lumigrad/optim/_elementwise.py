"""Running a rule that treats each parameter on its own over trees of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .. import _primitives as P
from .._core import is_tracing, trees
from .._core.errors import ArgumentTypeError, ShapeError
from .._numpy_api import Traced, unwrap, wrap_like
from ._entries import Array
from ._optimizer import Optimizer, is_known_zero, scalar

# (gradient, parameter, *buffers) -> (update, *buffers)
Rule: TypeAlias = Callable[..., Sequence[Any]]

# Elements that plain NumPy takes through a rule at a time, so that its temporaries stay in cache.
BLOCK = 1 << 15
_DTYPES = (np.float32, np.float64, np.complex64, np.complex128)


def buffers(params: Any, *names: str, fill: float = 0.0) -> dict[str, Any]:
    """For each name, a tree like `params` that is full of `fill`."""

    def filled(leaf: Any) -> Any:
        if not isinstance(leaf, float | complex) and getattr(leaf, "dtype", None) not in _DTYPES:
            came = getattr(leaf, "dtype", type(leaf).__name__)
            raise ArgumentTypeError(
                f"parameters must be float32 or float64, or complex, got {came}."
            )
        if is_known_zero(fill):
            return np.zeros_like(leaf)
        return np.full_like(leaf, fill * (1 + 1j) if np.iscomplexobj(leaf) else fill)

    return {name: trees.map_leaves(filled, params) for name in names}


def state_entry(owner: Optimizer, opt_state: Any, name: str) -> Any:
    if not isinstance(opt_state, Mapping) or name not in opt_state:
        raise ArgumentTypeError(
            f"{type(owner).__name__}: expected a state with the entry {name!r}. Make it with "
            "init(params), and call update(grads, opt_state, params, step)."
        )
    return opt_state[name]


def decayed(gradient: Any, parameter: Any, weight_decay: Any) -> Any:
    """`gradient + weight_decay * parameter`."""
    if is_known_zero(weight_decay):
        return gradient
    total = gradient + scalar(weight_decay) * parameter
    if isinstance(weight_decay, Traced):
        # A traced zero has to act as a known one does, also on an infinite parameter.
        return np.where(weight_decay == 0, gradient, total)
    return total


def average(old: Any, new: Any, beta: Any) -> Any:
    """One step of an exponential moving average."""
    return scalar(beta) * old + (1 - scalar(beta)) * new


def apply_rule(
    owner: Optimizer, rule: Rule, grads: Any, params: Any, opt_state: Any = (), *names: str
) -> tuple[Any, dict[str, Any]]:
    """The updates, and the new values of the buffers `names` in `opt_state`."""
    kind = type(owner).__name__
    parameters, structure = trees.flatten(params)
    columns = [trees.flatten_like(structure, grads, f"{kind}: the gradients"), parameters]
    for name in names:
        buffer = state_entry(owner, opt_state, name)
        columns.append(trees.flatten_like(structure, buffer, f"{kind}: {name}"))
    rows = []
    for gradient, parameter, *held in zip(*columns, strict=True):
        for name, other in zip(("gradient", *names), (gradient, *held), strict=True):
            if np.shape(other) != np.shape(parameter):
                raise ShapeError(
                    f"{kind}: a parameter of shape {np.shape(parameter)} needs a {name} of "
                    f"that shape, got {np.shape(other)}."
                )
        dtype = np.result_type(parameter)
        if hasattr(gradient, "astype") and gradient.dtype != dtype:
            gradient = gradient.astype(dtype)
        rows.append(by_parts(partial(_in_blocks, rule), gradient, parameter, *held))
    updates, *new = (structure.unflatten(row[i] for row in rows) for i in range(len(names) + 1))
    return updates, dict(zip(names, new, strict=True))


def by_parts(rule: Rule, *leaves: Any) -> Sequence[Any]:
    """`rule(*leaves)`. As in PyTorch, a complex parameter counts as two real ones."""
    if not any(map(np.iscomplexobj, leaves)):
        return rule(*leaves)
    pairs = zip(rule(*map(np.real, leaves)), rule(*map(np.imag, leaves)), strict=True)
    return [wrap_like(P.make_complex(unwrap(x), unwrap(y)), x) for x, y in pairs]


def _in_blocks(rule: Rule, *leaves: Any) -> Sequence[Any]:
    first = leaves[0]
    if is_tracing() or any(type(leaf) is not np.ndarray for leaf in leaves) or first.size <= BLOCK:
        return _flushing(rule, *leaves)
    flat = [leaf.reshape(-1) for leaf in leaves]
    results = [np.empty(first.size, first.dtype) for _ in leaves[1:]]
    for start in range(0, first.size, BLOCK):
        block = slice(start, start + BLOCK)
        parts = _flushing(rule, *(leaf[block] for leaf in flat))
        for result, part in zip(results, parts, strict=True):
            result[block] = part
    return [result.reshape(first.shape) for result in results]


def _flushing(rule: Rule, *leaves: Any) -> list[Any]:
    update, *held = rule(*leaves)
    return [update, *map(flushed, held)]


def flushed(buffer: Array) -> Array:
    """A buffer whose gradient stays zero decays into subnormals and sticks there, and processors
    take many times longer over those. So they become zeros."""
    return np.where(np.abs(buffer) < _smallest_normal(buffer), 0, buffer)


def _smallest_normal(values: Any) -> float:
    return float(np.finfo(getattr(values, "dtype", float)).smallest_normal)
