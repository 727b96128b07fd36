"""A function as the bytes of an ONNX model."""

from __future__ import annotations

from collections.abc import Callable

from ..recording import Example, record_repeatable
from .batch_axis import with_batch_axis
from .lowering import lower


def onnx_model(function: Callable[..., object], example: Example) -> bytes:
    from .serializing import serialized  # which needs the optional package `onnx`

    recorded = record_repeatable(function, example)
    with recorded.locating_refusals(lower):
        fixed = lower(recorded.graph)
    return serialized(*with_batch_axis(function, example, recorded.graph) or (fixed, set()))
