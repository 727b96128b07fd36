"""A device that PyTorch drives: CUDA, AMDGPU, Metal, oneAPI, or the host."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from ..._core import DeviceValue, Graph, compact
from ..._core.errors import ArgumentTypeError
from ..accelerator import Accelerator
from .arrays import dense_copy
from .dtypes import Tensor, held_as, is_disguised
from .program import TorchProgram

# PyTorch's name for each kind of device. Its ROCm builds call theirs "cuda" too.
_TYPES = {"cuda": "cuda", "amdgpu": "cuda", "metal": "mps", "oneapi": "xpu", "torch": "cpu"}
_copy = torch.ops.aten._to_copy
_capture_lock = threading.Lock()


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
    module = getattr(torch, _TYPES[kind])
    count = module.device_count() if module.is_available() else 0
    return count, "PyTorch finds no such hardware, or no driver for it"


class TorchDevice(Accelerator):
    def __init__(self, name: str, kind: str, number: int) -> None:
        super().__init__(name)
        self.target = torch.device("cpu") if kind == "torch" else torch.device(_TYPES[kind], number)
        self.has_float64 = kind != "metal"
        self.captures = self.target.type == "cuda"
        self.torch_dtype = functools.cache(self._torch_dtype)

    def _torch_dtype(self, dtype: np.dtype) -> Any:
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
            tensor.view(getattr(torch, value.dtype.name)) if is_disguised(value.dtype) else tensor
        )

    def import_array(self, foreign: Any) -> DeviceValue:
        tensor = (
            foreign.detach() if isinstance(foreign, torch.Tensor) else torch.from_dlpack(foreign)
        )
        name = str(tensor.dtype).removeprefix("torch.")
        if name not in np.sctypeDict:
            raise ArgumentTypeError(f"{self}: NumPy has no {name}. Convert the array to float32.")
        dtype = np.dtype(name)
        held = self.torch_dtype(dtype)
        tensor = tensor.view(held) if is_disguised(dtype) else tensor
        data = _copy(tensor, dtype=held, device=self.target)
        return DeviceValue(self, data, tuple(tensor.shape), dtype)

    def build(
        self, graph: Graph, updates: Mapping[int, int], donated: Collection[int], repeats: bool
    ) -> TorchProgram:
        return TorchProgram(self, graph, updates, repeats)

    def exact(self) -> AbstractContextManager[None]:
        """Where float32 means float32: cuDNN would otherwise round operands to TF32."""
        return _without_tf32() if self.target.type == "cuda" else nullcontext()

    def capture(self, step: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """A function that launches the kernels of `step` again, and `step`'s result, whose
        tensors each launch overwrites."""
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
                with _own_blas_workspace(), capturing:
                    result = step()
            current.wait_stream(stream)
        return graph.replay, result

    @functools.cached_property
    def _capture_stream(self) -> torch.cuda.Stream:
        """One serves every capture, since PyTorch keeps freed memory apart for each stream."""
        return torch.cuda.Stream(self.target)


@contextmanager
def _own_blas_workspace() -> Iterator[None]:
    """Has a capture allocate cuBLAS's workspace in its graph's own memory. Otherwise the graphs of
    one stream share a workspace, which dropping any of them frees (pytorch/pytorch#193402)."""
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


class _Precision:
    """PyTorch's switches are global, so the first thread in sets them and the last one out puts
    them back."""

    lock = threading.Lock()
    users = 0
    restore = ExitStack()


@contextmanager
def _without_tf32() -> Iterator[None]:
    # A switch reads as its parent's value unless it was set itself. With parents first, one that
    # still needs changing was set itself, so putting it back leaves the others inheriting.
    backends = torch.backends
    switches = (backends, backends.cudnn, backends.cuda.matmul, backends.cudnn.conv)
    with _Precision.lock:
        if not _Precision.users:
            for switch in switches:
                if (before := switch.fp32_precision) != "ieee":
                    switch.fp32_precision = "ieee"
                    _Precision.restore.callback(setattr, switch, "fp32_precision", before)
        _Precision.users += 1
    try:
        yield
    finally:
        with _Precision.lock:
            _Precision.users -= 1
            if not _Precision.users:
                _Precision.restore.close()
