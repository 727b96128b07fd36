"""Neural networks in plain NumPy, trained as native code."""

from . import init, losses, nn, ops, optim, random, testing, tree
from ._autodiff import (
    Active,
    BatchDuplicated,
    Const,
    Duplicated,
    OneElement,
    autodiff,
    autodiff_split,
    batched_jacobian,
    custom_jvp,
    custom_vjp,
    derivative,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    laplacian,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)
from ._components import Axes, ComponentArray
from ._control import checkpoint, cond, scan, while_loop
from ._core import tracebacks as _tracebacks
from ._core.errors import FallbackWarning, LumigradError, NonFiniteError, TraceError
from ._devices import Device, available_devices, cpu_device, get_device, gpu_device
from ._devices.discovery import device  # the reference would take `_devices.device` for the module
from ._executors.threads import get_num_threads, set_num_threads
from ._export import export
from ._files import load, load_weights, save
from ._solve.least_squares import least_squares
from ._solve.ode import odeint, odeint_event
from ._solve.optimize import minimize
from ._solve.roots import fixed_point, root
from ._tape import jit
from ._traceable import traceable
from ._train import EarlyStopping, History, ReduceOnPlateau, TrainState, predict, supervised
from ._version import __version__
from .nn import setup, testmode, trainmode

__all__ = [
    "Active",
    "Axes",
    "BatchDuplicated",
    "ComponentArray",
    "Const",
    "Device",
    "Duplicated",
    "EarlyStopping",
    "FallbackWarning",
    "History",
    "LumigradError",
    "NonFiniteError",
    "OneElement",
    "ReduceOnPlateau",
    "TraceError",
    "TrainState",
    "__version__",
    "autodiff",
    "autodiff_split",
    "available_devices",
    "batched_jacobian",
    "checkpoint",
    "cond",
    "cpu_device",
    "custom_jvp",
    "custom_vjp",
    "derivative",
    "device",
    "export",
    "fixed_point",
    "get_device",
    "get_num_threads",
    "gpu_device",
    "grad",
    "hessian",
    "hvp",
    "init",
    "jacobian",
    "jit",
    "jvp",
    "laplacian",
    "least_squares",
    "load",
    "load_weights",
    "losses",
    "minimize",
    "nn",
    "odeint",
    "odeint_event",
    "ops",
    "optim",
    "predict",
    "random",
    "root",
    "save",
    "scan",
    "set_num_threads",
    "setup",
    "stop_gradient",
    "supervised",
    "testing",
    "testmode",
    "traceable",
    "trainmode",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

_tracebacks.shorten_public_tracebacks(globals())
