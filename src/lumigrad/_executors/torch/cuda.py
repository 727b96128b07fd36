"""Context managers for the global state that PyTorch keeps for CUDA."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def own_blas_workspace() -> Iterator[None]:
    """Make a capture allocate cuBLAS's workspace in the CUDA graph's own memory. Otherwise the
    graphs of one stream share a workspace, which is freed when any of them is dropped
    (pytorch/pytorch#193402)."""
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


class _PrecisionState:
    """PyTorch's precision switches are global. The first thread to enter sets them, and the last to
    leave restores them."""

    lock = threading.Lock()
    users = 0
    restore = ExitStack()


@contextmanager
def without_tf32() -> Iterator[None]:
    # The switches form a tree, in which one that was never set inherits its parent's value. Parents
    # are changed first, so only the children that the user set are touched, and the others go on
    # inheriting afterwards.
    backends = torch.backends
    switches = (backends, backends.cudnn, backends.cuda.matmul, backends.cudnn.conv)
    with _PrecisionState.lock:
        if not _PrecisionState.users:
            for switch in switches:
                if (before := switch.fp32_precision) != "ieee":
                    switch.fp32_precision = "ieee"
                    _PrecisionState.restore.callback(setattr, switch, "fp32_precision", before)
        _PrecisionState.users += 1
    try:
        yield
    finally:
        with _PrecisionState.lock:
            _PrecisionState.users -= 1
            if not _PrecisionState.users:
                _PrecisionState.restore.close()
