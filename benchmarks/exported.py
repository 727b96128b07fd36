"""One row through an object file and through ONNX Runtime, both called from Python on one thread.

Each gets buffers that were made beforehand, which is its fastest form. It needs `cc`.
"""

import ctypes
import functools
import re
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import lumigrad as lg

from .with_lumigrad import build
from .workloads import WORKLOADS


def _object_call(f, x, y, path: Path, cpu: str | None):
    lg.export(f, x, path, cpu=cpu)
    library = path.with_suffix(".so")
    subprocess.run(["cc", "-shared", path, "-o", library, "-lm"], check=True)
    size = re.search(r"_SCRATCH_BYTES (\d+)", path.with_suffix(".h").read_text())[1]
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (x, y)]
    scratch = ctypes.create_string_buffer(int(size))
    return functools.partial(ctypes.CDLL(library)[path.stem], *pointers, scratch)


def _onnx_call(f, x, y, path: Path):
    lg.export(f, x, path)
    # It is told the batch size too, so that it can fold all arithmetic on shapes.
    model = onnx.load(path)
    for item in (*model.graph.input, *model.graph.output):
        item.type.tensor_type.shape.dim[0].dim_value = 1
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    binding.bind_cpu_input("input0", x)
    binding.bind_output("output0", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return functools.partial(session.run_with_iobinding, binding)


def measure(name: str, rounds: int, seconds: float, clock) -> dict[str, float]:
    """The median seconds a call, by runner, in alternating rounds."""
    model, params, state, _, (x, _) = build(WORKLOADS[name]._replace(batch=1))

    def f(x):
        return model(x, params, lg.testmode(state))[0]

    expected = f(x)
    y, timers = np.empty(expected.shape, expected.dtype), {}
    with tempfile.TemporaryDirectory() as folder:
        calls = {
            "default": _object_call(f, x, y, Path(folder, "portable.o"), None),
            "native": _object_call(f, x, y, Path(folder, "native.o"), "native"),
            "onnx": _onnx_call(f, x, y, Path(folder, "model.onnx")),
        }
    for label, call in calls.items():
        y[...] = np.nan
        call()
        np.testing.assert_allclose(y, expected, 1e-4, 1e-5, err_msg=label)
        timer = timeit.Timer(call, timer=clock)
        timers[label] = timer, max(round(seconds * 200 / timer.timeit(200)), 3)
    times = [
        [timer.timeit(count) / count for timer, count in timers.values()] for _ in range(rounds)
    ]
    return dict(zip(timers, map(statistics.median, zip(*times, strict=True)), strict=True))
