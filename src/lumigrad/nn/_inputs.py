"""What layers do with their arguments: checks when they are built, and casts when called."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._core import Shape
from .._core.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.options import checked_count
from .._numpy_api import TracedArray, unwrap, wrap_array
from .._numpy_api.foreign import as_data
from ..init import Initializer, uniform
from ._layer import Layer

Activation: TypeAlias = Callable[[Any], Any] | None


def set_field(layer: Layer, name: str, value: Any) -> None:
    object.__setattr__(layer, name, value)


def _size(layer: Layer, name: str, value: Any, least: int) -> int:
    return checked_count(f"{type(layer).__name__}: {name}", value, least)


def check_sizes(layer: Layer, *names: str, least: int = 1) -> None:
    for name in names:
        set_field(layer, name, _size(layer, name, getattr(layer, name), least))


def check_shape(layer: Layer, name: str, least: int = 1) -> None:
    """Make the field a tuple of sizes; a lone number is a tuple of one."""
    value = getattr(layer, name)
    sizes = value if isinstance(value, tuple | list) else [value]
    set_field(layer, name, tuple(_size(layer, f"each of {name}", size, least) for size in sizes))


def check_steps(layer: Layer, *names: str, least: int = 1) -> None:
    """Each field is None, one size for all spatial axes, or a size for each."""
    for name in names:
        if isinstance(getattr(layer, name), tuple | list):
            check_shape(layer, name, least)
        elif getattr(layer, name) is not None:
            check_sizes(layer, name, least=least)


def freeze(layer: Layer, name: str) -> None:
    """Turn any lists in the field into tuples, so that the layer stays hashable."""

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, tuple | list) else value

    set_field(layer, name, frozen(getattr(layer, name)))


def check_number(layer: Layer, name: str, low: float = 0, high: float = math.inf) -> None:
    value = getattr(layer, name)
    limits = f"of at least {low}" if high == math.inf else f"in [{low}, {high}]"
    wanted = f"{type(layer).__name__}: {name} must be a number {limits}"
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{wanted}, got {value!r}.")
    if not low <= float(value) <= high:
        raise ArgumentError(f"{wanted}, got {value}.")
    set_field(layer, name, float(value))


def check_divides(layer: Layer, divisor: str, *names: str) -> None:
    for name in names:
        if getattr(layer, name) % getattr(layer, divisor):
            raise ShapeError(
                f"{type(layer).__name__}: {divisor} must divide {name}, got "
                f"{divisor}={getattr(layer, divisor)} and {name}={getattr(layer, name)}."
            )


def check_functions(layer: Layer, *names: str) -> None:
    """Each field must be None or a plain function."""
    for name in names:
        value = getattr(layer, name)
        if value is not None and (not callable(value) or isinstance(value, Layer | type)):
            example = "init.zeros" if name.startswith("init") else "np.tanh or ops.relu"
            raise ArgumentTypeError(
                f"{type(layer).__name__}: {name} must be a function such as {example}, "
                f"got {value!r}."
            )


def draw(
    initializer: Initializer | None, rng: np.random.Generator, shape: Shape, fan_in: int = 1
) -> np.ndarray:
    """What `initializer` gives, or without one, PyTorch's uniform within 1 / sqrt(fan_in)."""
    if initializer is None:
        bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
        return uniform(rng, shape, low=-bound, high=bound)
    values = np.array(initializer(rng, shape))
    if values.shape != shape:
        raise ShapeError(f"the initialiser was asked for shape {shape}, and gave {values.shape}.")
    return values


def entry(tree: Any, name: str) -> Any:
    """One of a layer's own parameters or items of state."""
    try:
        return tree[name]
    except (LookupError, TypeError):
        raise ArgumentError(
            f"found no entry {name!r}. Call it as layer(x, params, state), with this layer's "
            "part of what lg.setup made for the model."
        ) from None


def as_array(x: Any, dtype: np.dtype | None = None) -> Any:
    """An input as a plain or traced array, cast to `dtype` if one is given."""
    if type(x) not in (np.ndarray, TracedArray) or x.dtype.kind not in "biuf":
        x = wrap_array(unwrap(as_data(x), "the input"))
        if x.dtype.kind == "c":
            raise ArgumentTypeError(f"expected a real input, got {x.dtype}.")
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


def features(x: Any, size: int, dtype: np.dtype) -> Any:
    """An input whose last axis has `size` features, cast to `dtype`."""
    x = as_array(x, dtype)
    if x.shape[-1:] != (size,):
        fix = "x[:, None] makes a column" if size == 1 and x.ndim == 1 else "the batch comes first"
        raise ShapeError(
            f"expected an input of shape (..., {size}), got {x.shape}. "
            f"Match the layer's size to the last axis; {fix}."
        )
    return x


def several(x: Any, counts: tuple[int, ...], form: str) -> tuple[Any, ...]:
    """The parts of an input that must be a tuple of one of the given lengths."""
    if isinstance(x, tuple | list) and len(x) in counts:
        return tuple(x)
    came = f"{len(x)} items" if isinstance(x, tuple | list) else type(x).__name__
    raise ArgumentTypeError(f"expected the input as a tuple {form}, got {came}.")


def activate(activation: Activation, y: Any) -> Any:
    return y if activation is None else activation(y)
