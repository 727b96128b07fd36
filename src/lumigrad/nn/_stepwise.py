"""Lets a layer that treats each step of a sequence by itself take an `nn.Padded`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Protocol, cast, overload

from .._core import Value
from .._core.errors import ShapeError
from .._core.typing import Array, ArrayLike, Function, Params, State, Tree
from ..ops._padded import Padded, common_mask, padded_like, zero_padding


class StepwiseCall(Protocol):
    """The type of such a layer's bound `__call__`: a Padded gives a Padded."""

    # Plain arrays come first, since a wrapper such as `lg.jit` takes only the first signature.
    @overload
    def __call__(
        self, x: Array | tuple[Array, ...], params: Params, state: State
    ) -> tuple[Array, State]: ...
    @overload
    def __call__(
        self, x: Padded | tuple[Padded, Tree], params: Params, state: State
    ) -> tuple[Padded, State]: ...
    @overload
    def __call__(
        self, x: ArrayLike | tuple[ArrayLike, ...], params: Params, state: State
    ) -> tuple[Array, State]: ...


def stepwise(feature_axes: int | Callable[[Value], int]) -> Callable[[Function], StepwiseCall]:
    """A decorator for `__call__`. `feature_axes` is the number of trailing axes that the layer
    works on, or a function that gives it for a layer. They must not include the time axis."""

    def decorate(call: Function) -> StepwiseCall:
        @functools.wraps(call)
        def wrapper(self: object, x: Tree, params: Params, state: State) -> tuple[Tree, State]:
            items = x if type(x) is tuple else (x,)
            batches = [item for item in items if isinstance(item, Padded)]
            if not batches:
                return call(self, x, params, state)
            count = feature_axes(self) if callable(feature_axes) else feature_axes
            for batch in batches:
                if len(batch.shape) < 2 + count:
                    raise ShapeError(
                        f"expected a Padded with at least {2 + count} axes, (N, T, features), "
                        f"got the shape {batch.shape}. Add a feature axis with values[..., None]."
                    )
            # Zeros going in keep NaN in the padding out of the parameters' gradients.
            mask = common_mask(batches)
            arrays = [zero_padding(i.values, mask) if isinstance(i, Padded) else i for i in items]
            y, state = call(self, tuple(arrays) if items is x else arrays[0], params, state)
            return padded_like(batches[0], y, mask), state

        return cast(StepwiseCall, wrapper)

    return decorate
