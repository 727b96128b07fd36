"""Differentiation and batching: one set of rules behind every front end."""

from .forward import JVPLevel, JVPTracer, NoForwardMode, jvp_values
from .gradients import grad, jvp, stop_gradient, value_and_grad, vjp
from .reverse import Linearization, linearize, transpose_graph

__all__ = [
    "JVPLevel",
    "JVPTracer",
    "Linearization",
    "NoForwardMode",
    "grad",
    "jvp",
    "jvp_values",
    "linearize",
    "stop_gradient",
    "transpose_graph",
    "value_and_grad",
    "vjp",
]
