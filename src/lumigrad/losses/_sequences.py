"""Lets a loss with a term for each step of a sequence take an `nn.Padded`."""

import functools
import inspect
from typing import cast

import numpy as np

from .._core import Value
from .._core.errors import ShapeError
from .._core.typing import FunctionT
from .._numpy_api import wrap_array
from ..ops._operands import as_real
from ..ops._padded import Padded, common_mask, is_feature_axis, padded_like, zero_padding
from ._reduction import sample_weights


def skips_padding(loss: FunctionT) -> FunctionT:
    """A decorator: the padding of a Padded prediction or target gets a `sample_weight` of 0."""
    what, has_classes = loss.__name__, "axis" in inspect.signature(loss).parameters

    @functools.wraps(loss)
    def wrapper(pred: Value, target: Value, *args: Value, **options: Value) -> Value:
        batches = [x for x in (pred, target) if isinstance(x, Padded)]
        if not batches:
            return loss(pred, target, *args, **options)
        weights = mask = common_mask(batches)
        pred, target = (_values(what, x, mask) for x in (pred, target))
        if has_classes and not is_feature_axis(what, options.get("axis", -1), pred):
            raise ShapeError(
                f"{what}: expected Padded logits of shape (N, T, classes), got {np.shape(pred)} "
                f"with the classes on axis {options.get('axis', -1)}."
            )
        if (given := options.get("sample_weight")) is not None:
            shape = mask.shape + np.shape(given)[2:]
            weights = zero_padding(wrap_array(sample_weights(what, given, shape)), mask)
        result = loss(pred, target, *args, **options | {"sample_weight": weights})
        return padded_like(batches[0], result, mask) if np.ndim(result) else result

    return cast(FunctionT, wrapper)


def _values(what: str, x: Value, mask: Value) -> Value:
    if isinstance(x, Padded):
        return zero_padding(x.values, mask)
    return zero_padding(wrap_array(as_real(what, x)), mask) if np.ndim(x) else x
