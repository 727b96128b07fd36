"""Immutable values, levels, primitives, graphs, trees and errors."""

from . import errors, trees
from .builder import BodyBuilder, GraphBuilder, GraphTracer, trace
from .devices import DeviceLevel, DeviceValue, common_device, device_of
from .executors import Executable, InputMismatch, compile_graph, register_executor
from .graph import Graph, Node, Variable
from .levels import Level, Tracer, Value, active, concrete, is_tracing, peek
from .primitive import PRIMITIVES, Linear, Primitive
from .types import (
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT64,
    ArrayType,
    Shape,
    compact,
    complex_dtype,
    full,
    is_differentiable,
    is_supported,
    real_dtype,
    type_of,
    zeros,
)

__all__ = [
    "BOOL",
    "COMPLEX64",
    "COMPLEX128",
    "FLOAT32",
    "FLOAT64",
    "INT64",
    "PRIMITIVES",
    "ArrayType",
    "BodyBuilder",
    "DeviceLevel",
    "DeviceValue",
    "Executable",
    "Graph",
    "GraphBuilder",
    "GraphTracer",
    "InputMismatch",
    "Level",
    "Linear",
    "Node",
    "Primitive",
    "Shape",
    "Tracer",
    "Value",
    "Variable",
    "active",
    "common_device",
    "compact",
    "compile_graph",
    "complex_dtype",
    "concrete",
    "device_of",
    "errors",
    "full",
    "is_differentiable",
    "is_supported",
    "is_tracing",
    "peek",
    "real_dtype",
    "register_executor",
    "trace",
    "trees",
    "type_of",
    "zeros",
]
