"""What the PyTorch and XLA executors share. It imports neither library."""

from .executable import Placement, compile_placed, deliver, store, value_of
from .level import Accelerator, DeviceProgram

__all__ = [
    "Accelerator",
    "DeviceProgram",
    "Placement",
    "compile_placed",
    "deliver",
    "store",
    "value_of",
]
