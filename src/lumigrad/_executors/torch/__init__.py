"""The GPU executor. It lowers primitives to PyTorch's tensor kernels, and never uses its autograd.

Importing this package imports PyTorch.
"""

from .device import TorchDevice, count_devices

__all__ = ["TorchDevice", "count_devices"]
