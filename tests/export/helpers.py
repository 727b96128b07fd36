"""Runs exported files with other people's software: ONNX Runtime, and a C compiler."""

import ctypes
import functools
import re
import shutil
import subprocess

import numpy as np
import pytest

import lumigrad as lg
from tests.inputs import normal as normal_float64

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


normal = functools.partial(normal_float64, dtype=np.float32)


def doubles(*shape, seed=0):
    return normal(*shape, dtype=np.float64, seed=seed)


def assert_close(results, expected, tolerance=None):
    expected = [np.asarray(leaf) for leaf in lg.tree.leaves(expected)]
    for result, wanted in zip(results, expected, strict=True):
        allowed = tolerance or (1e-11 if wanted.dtype == np.float64 else 2e-5)
        np.testing.assert_allclose(result, wanted, allowed, allowed, strict=True)


class Onnx:
    def __init__(self, path):
        import onnx
        import onnxruntime

        self.model = onnx.load(path)
        onnx.checker.check_model(self.model, full_check=True)
        self.kinds = [node.op_type for node in self.model.graph.node]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.shapes = [item.shape for item in self.session.get_inputs()]

    def __call__(self, *arguments):
        arrays = enumerate(lg.tree.leaves(arguments))
        return self.session.run(None, {f"input{i}": np.asarray(x) for i, x in arrays})


class Linked:
    """An object file, called as its header says. Scratch memory is dirty and unaligned."""

    def __init__(self, path):
        self.header = path.with_suffix(".h").read_text()
        library = path.with_suffix(".so")
        subprocess.run(["cc", "-shared", "-Wl,-z,defs", path, "-o", library, "-lm"], check=True)
        self.function = ctypes.CDLL(library)[re.search(r"^int (\w+)\(", self.header, re.M)[1]]

    def __call__(self, *arguments):
        inputs = [np.array(x, order="C") for x in lg.tree.leaves(arguments)]
        types = re.findall(r"output\d+: (\w+)\[(.*)\]", self.header)
        outputs = [np.empty([int(n) for n in dims.split(",") if n], kind) for kind, dims in types]
        size = int(re.search(r"_SCRATCH_BYTES (\d+)", self.header)[1])
        memory = np.full(size + 2000, 255, np.uint8)
        arrays = [*inputs, *outputs, memory[1001:]]
        status = self.function(*[ctypes.c_void_p(array.ctypes.data) for array in arrays])
        assert (memory[:1001] == 255).all() and (memory[1001 + size :] == 255).all()
        if status:
            raise RuntimeError(re.search(rf"\*   {status}: (.*)", self.header)[1])
        return outputs


def exported(f, example, path, **options):
    lg.export(f, example, path, **options)
    return (Onnx if path.suffix == ".onnx" else Linked)(path)
