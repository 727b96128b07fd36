"""Arithmetic on a solver's state, which is a list of arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from .. import _primitives as P
from .._core import FLOAT64, Value, full
from .._primitives import gradient_check

State = Sequence[Value]


def scaled(number: Value, state: State) -> list[Value]:
    return [P.multiply(P.broadcast_like(number, part), part) for part in state]


def added(first: State, second: State) -> list[Value]:
    return list(map(P.add, first, second))


def combination(weights: Sequence[float], states: Sequence[State]) -> list[Value]:
    """The weighted sum of the states."""

    def total(*parts: Value) -> Value:
        pairs = zip(parts, weights, strict=True)
        return functools.reduce(P.add, [P.multiply(x, weight) for x, weight in pairs if weight])

    return list(map(total, *states))


def choose(condition: Value, chosen: State, otherwise: State) -> list[Value]:
    pairs = zip(chosen, otherwise, strict=True)
    return [P.select(P.broadcast_to(condition, a.shape), a, b) for a, b in pairs]


def all_of(*conditions: Value) -> Value:
    return functools.reduce(P.bitwise_and, conditions)


def all_finite(state: State) -> Value:
    return all_of(*map(gradient_check.all_finite, state))


def largest(state: Iterable[Value]) -> Value:
    """The largest magnitude of any element, in float64 and with no derivative."""
    sizes = [
        P.cast(P.reduce_max(P.absolute(P.stop_gradient(x)), range(len(x.shape))), FLOAT64)
        for x in state
        if 0 not in x.shape
    ]
    return functools.reduce(P.maximum, sizes, full((), 0, FLOAT64))


def dot(first: State, second: State) -> Value:
    """The inner product of two states, in float64."""
    products = [
        P.multiply(P.cast(a, FLOAT64), P.cast(b, FLOAT64))
        for a, b in zip(first, second, strict=True)
    ]
    return functools.reduce(P.add, [P.reduce_sum(x, range(len(x.shape))) for x in products])


def root_mean_square(state: State) -> Value:
    """Over all elements of the state, in float64 and with no derivative."""
    held = list(map(P.stop_gradient, state))
    return P.sqrt(P.divide(dot(held, held), max(sum(math.prod(x.shape) for x in state), 1)))


def flattened(state: State) -> Value:
    """One vector, in the widest of the dtypes."""
    dtype = np.result_type(*[x.dtype for x in state])
    parts = [P.reshape(P.cast(x, dtype), (math.prod(x.shape),)) for x in state]
    return parts[0] if len(parts) == 1 else P.concatenate(parts, 0)


def unflattened(vector: Value, like: State) -> list[Value]:
    parts, start = [], 0
    for x in like:
        stop = start + math.prod(x.shape)
        parts.append(P.cast(P.reshape(P.take_range(vector, 0, start, stop), x.shape), x.dtype))
        start = stop
    return parts
