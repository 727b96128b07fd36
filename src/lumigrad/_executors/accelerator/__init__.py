"""What the PyTorch and XLA executors share. It imports neither library."""

from .executable import Placement, compile_placed, deliver, store, value_of
from .level import Accelerator, Program

__all__ = ["Accelerator", "Placement", "Program", "compile_placed", "deliver", "store", "value_of"]
