"""Differentiation and batching: one set of rules behind every front end."""

from .forward import JVPLevel, JVPTracer, jvp_values
from .reverse import Linearization, linearize, transpose_graph

__all__ = ["JVPLevel", "JVPTracer", "Linearization", "jvp_values", "linearize", "transpose_graph"]
