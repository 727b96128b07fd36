"""Neural networks in plain NumPy, trained as native code."""

import importlib
from typing import Any

from ._core.errors import FallbackWarning, LumigradError, NonFiniteError, TraceError
from ._version import __version__

_HOMES = {
    "_autodiff": "grad value_and_grad vjp jvp jacobian hessian hvp vmap derivative "
    "batched_jacobian laplacian custom_vjp custom_jvp stop_gradient OneElement autodiff "
    "autodiff_split Const Active Duplicated BatchDuplicated",
    "_control": "scan cond while_loop",
    "_components": "ComponentArray Axes",
    "_devices": "Device device cpu_device gpu_device get_device available_devices",
    "_tape": "jit",
    "_executors.threads": "set_num_threads get_num_threads",
    "nn": "setup testmode trainmode",
    "_train": "TrainState History EarlyStopping supervised predict",
    "_files": "save load load_weights",
    "_solve.ode": "odeint",
    "_solve.optimize": "minimize least_squares",
}
_PACKAGES = ("nn", "ops", "optim", "losses", "init", "random", "testing")

__all__ = ["FallbackWarning", "LumigradError", "NonFiniteError", "TraceError", "__version__"]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f".{name}", __name__)
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f".{home}", __name__), name)
    raise AttributeError(name)
