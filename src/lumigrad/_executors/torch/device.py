"""A device that PyTorch drives: CUDA, AMDGPU, Metal, oneAPI, or the host."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import torch

from ..._core import Graph
from .hardware import DEVICE_TYPES, TorchHardware
from .program import TorchProgram


def count_devices(kind: str) -> tuple[int, str]:
    """How many devices of a kind there are, and what to say if there are none."""
    if kind == "torch":
        return 1, ""
    built = {
        "cuda": torch.version.cuda is not None,
        "amdgpu": torch.version.hip is not None,
        "metal": torch.backends.mps.is_built(),
        "oneapi": getattr(torch.version, "xpu", None) is not None,
    }
    if not built[kind]:
        return 0, (
            f"PyTorch {torch.__version__} was built without support for such hardware. If this "
            "machine has some, install the matching build of PyTorch"
        )
    module = getattr(torch, DEVICE_TYPES[kind])
    count = module.device_count() if module.is_available() else 0
    return count, "PyTorch finds no such hardware, or no driver for it"


class TorchDevice(TorchHardware):
    def build(
        self,
        graph: Graph,
        updates: Mapping[int, int],
        donated: Collection[int],
        is_whole_function: bool,
    ) -> TorchProgram:
        return TorchProgram(self, graph, updates, is_whole_function)
