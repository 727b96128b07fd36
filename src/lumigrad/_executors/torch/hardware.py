"""Moves tensors to and from a PyTorch device, and captures its kernels as CUDA graphs."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from ..._core import DeviceValue, compact
from ..._core.errors import ArgumentTypeError
from ..._core.typing import ResultT
from ..accelerator import Accelerator
from .cuda import own_blas_workspace, without_tf32
from .dtypes import dense_copy, held_as, is_held_as_signed

# PyTorch's name for each kind of device. Its ROCm builds call theirs "cuda" too.
DEVICE_TYPES = {"cuda": "cuda", "amdgpu": "cuda", "metal": "mps", "oneapi": "xpu", "torch": "cpu"}
_copy = torch.ops.aten._to_copy
_capture_lock = threading.Lock()


class TorchHardware(Accelerator):
    """What programs need of a PyTorch device. `TorchDevice` adds the building of programs."""

    def __init__(self, name: str, kind: str, number: int) -> None:
        super().__init__(name)
        self.target = (
            torch.device("cpu") if kind == "torch" else torch.device(DEVICE_TYPES[kind], number)
        )
        self.has_float64 = kind != "metal"
        self.captures = self.target.type == "cuda"
        self.torch_dtype = functools.cache(self._torch_dtype)

    def _torch_dtype(self, dtype: np.dtype) -> torch.dtype:
        return getattr(torch, held_as(dtype, self.has_float64).name)

    def upload(self, array: np.ndarray) -> Tensor:
        data = compact(array)
        with np.errstate(all="ignore"):
            host = torch.from_numpy(
                np.array(data, held_as(array.dtype, self.has_float64), order="C")
            )
        tensor = host if self.target.type == "cpu" else _copy(host, device=self.target)
        return tensor if data.shape == array.shape else tensor.expand(array.shape)

    def download(self, data: Tensor, dtype: np.dtype) -> np.ndarray:
        return data.cpu().numpy().astype(dtype, order="C")

    def copy(self, value: DeviceValue) -> Tensor:
        if value.level is self:
            return value.data  # tensors are never written to, nor donated
        return _copy(value.data, dtype=self.torch_dtype(value.dtype), device=self.target)

    def export(self, value: DeviceValue) -> Tensor:
        tensor = dense_copy(value.data)
        return (
            tensor.view(getattr(torch, value.dtype.name))
            if is_held_as_signed(value.dtype)
            else tensor
        )

    def import_array(self, foreign: object) -> DeviceValue:
        tensor = (
            foreign.detach() if isinstance(foreign, torch.Tensor) else torch.from_dlpack(foreign)
        )
        name = str(tensor.dtype).removeprefix("torch.")
        if name not in np.sctypeDict:
            raise ArgumentTypeError(f"{self}: NumPy has no {name}. Convert the array to float32.")
        dtype = np.dtype(name)
        held = self.torch_dtype(dtype)
        tensor = tensor.view(held) if is_held_as_signed(dtype) else tensor
        data = _copy(tensor, dtype=held, device=self.target)
        return DeviceValue(self, data, tuple(tensor.shape), dtype)

    def exact(self) -> AbstractContextManager[None]:
        """A context in which float32 keeps its precision. cuDNN would otherwise round operands to
        TF32."""
        return without_tf32() if self.target.type == "cuda" else nullcontext()

    def capture(self, step: Callable[[], ResultT]) -> tuple[Callable[[], None], ResultT]:
        """Record the kernels of `step` as a CUDA graph. Gives a function that launches them again,
        and `step`'s result, whose tensors each launch overwrites."""
        with _capture_lock, torch.cuda.device(self.target):
            stream, current = self._capture_stream, torch.cuda.current_stream()
            stream.wait_stream(current)
            # The outer block restores the stream even if ending the capture raises.
            with torch.cuda.stream(stream):
                step()  # libraries set themselves up for each stream on first use
                graph = torch.cuda.CUDAGraph()
                capturing = torch.cuda.graph(
                    graph, stream=stream, capture_error_mode="thread_local"
                )
                with own_blas_workspace(), capturing:
                    result = step()
            current.wait_stream(stream)
        return graph.replay, result

    @functools.cached_property
    def _capture_stream(self) -> torch.cuda.Stream:
        """All captures share one CUDA stream, since PyTorch caches freed memory for each stream
        separately."""
        return torch.cuda.Stream(self.target)
