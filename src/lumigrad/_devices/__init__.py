"""Choosing a device, and moving trees to it."""

from .device import Device, get_device, level_of
from .discovery import available_devices, cpu_device, device, gpu_device

__all__ = [
    "Device",
    "available_devices",
    "cpu_device",
    "device",
    "get_device",
    "gpu_device",
    "level_of",
]
