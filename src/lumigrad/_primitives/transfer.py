"""Moving a value to another device. Its derivative moves the same way, and a cotangent back."""

from collections.abc import Sequence

import numpy as np

from .._core import DeviceLevel, GraphBuilder, Primitive, PrimitiveParams, Value, active, device_of
from .rules import linear


def transfer(x: Value, to: DeviceLevel | None) -> Value:
    """`x` on the device `to`, or for None, on the CPU."""
    source = device_of(x)
    return x if source is to else transfer_p.bind(x, source=source, to=to)


def _evaluate(x: Value, *, source: DeviceLevel | None, to: DeviceLevel | None) -> Value:
    if active.body is not None:
        return x
    return np.asarray(x) if to is None else to.receive(x)


def _stage(builder: GraphBuilder, values: Sequence[Value], params: PrimitiveParams) -> Value:
    # A loop or a branch runs as a whole on one device, so a transfer inside it does nothing.
    return values[0] if builder.is_body else builder.add_node(transfer_p, values, params)


transfer_p: Primitive = Primitive(
    "transfer",
    evaluate=_evaluate,
    infer=lambda x, *, source, to: x,
    jvp=linear,
    transpose=lambda cotangent, x, *, source, to: [
        transfer_p.bind(cotangent, source=to, to=source)
    ],
    batch=lambda primitive, values, batched, **params: primitive.bind(*values, **params),
    expand=lambda x, *, source, to: x,
    stage=_stage,
)
