"""Differentiation and batching: one set of rules behind every front end."""

from .activities import Active, BatchDuplicated, Const, Duplicated
from .custom import custom_jvp, custom_vjp
from .forward import JVPLevel, NoForwardMode, jvp_values
from .gradients import grad, jvp, stop_gradient, value_and_grad, vjp
from .inplace import autodiff, autodiff_split
from .jacobians import hessian, hvp, jacobian
from .linear_builder import will_transpose
from .one_element import OneElement
from .pointwise import batched_jacobian, derivative, laplacian
from .reverse import linearize, transpose_graph
from .vectorize import vmap

__all__ = [
    "Active",
    "BatchDuplicated",
    "Const",
    "Duplicated",
    "JVPLevel",
    "NoForwardMode",
    "OneElement",
    "autodiff",
    "autodiff_split",
    "batched_jacobian",
    "custom_jvp",
    "custom_vjp",
    "derivative",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "jvp_values",
    "laplacian",
    "linearize",
    "stop_gradient",
    "transpose_graph",
    "value_and_grad",
    "vjp",
    "vmap",
    "will_transpose",
]
