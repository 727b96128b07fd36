"""The XLA executor, which compiles a whole graph as one program. Importing it imports JAX."""

from .device import XlaDevice, count_devices

__all__ = ["XlaDevice", "count_devices"]
