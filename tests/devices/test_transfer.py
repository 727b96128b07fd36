"""Finding devices, and moving things between them."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref
from typing import NamedTuple

import numpy as np
import pytest
import torch

import lumigrad as lg
from lumigrad._devices import discovery
from lumigrad._executors import torch as torch_executor
from tests.devices.helpers import CPU, assert_on, floats


@pytest.fixture
def no_gpu(monkeypatch):
    counts = {"torch": 1}
    monkeypatch.setattr(torch_executor, "count_devices", lambda k: (counts.get(k, 0), "none seen"))
    monkeypatch.setattr(discovery, "_levels", dict(discovery._levels))
    monkeypatch.setattr(discovery, "_warned", False)
    monkeypatch.delenv("LUMIGRAD_DEVICE", raising=False)
    return counts


def test_without_a_gpu_the_cpu_comes_with_one_warning(no_gpu, recwarn):
    assert lg.gpu_device() == lg.gpu_device() == CPU == lg.device("cpu")
    assert ["found no GPU" in str(warning.message) for warning in recwarn] == [True]
    with pytest.raises(lg.LumigradError, match="For cuda, amdgpu, metal, oneapi: none seen"):
        lg.gpu_device(force=True)


def test_the_order_of_gpus_their_numbers_and_the_preference(no_gpu, monkeypatch):
    no_gpu.update(oneapi=1, amdgpu=2)
    assert [lg.gpu_device().name, lg.gpu_device(1).name] == ["amdgpu:0", "amdgpu:1"]
    with pytest.raises(lg.LumigradError, match="no amdgpu:2: this machine has 2"):
        lg.device("amdgpu:2")
    for name, found in [("oneapi", "oneapi:0"), ("cpu", "cpu"), ("torch:cpu", "torch:cpu")]:
        monkeypatch.setenv("LUMIGRAD_DEVICE", name)
        assert lg.gpu_device().name == found
    monkeypatch.setenv("LUMIGRAD_DEVICE", "cuda")
    with pytest.warns(UserWarning, match="cuda cannot be had"):
        assert lg.gpu_device().name == "amdgpu:0"
    monkeypatch.setenv("LUMIGRAD_DEVICE", "tpu")
    with pytest.raises(ValueError, match="LUMIGRAD_DEVICE: expected cpu, cuda"):
        lg.gpu_device()


@pytest.mark.parametrize("name", ["", "cuda:-1", "cuda:x", "torch", "cpu:1", "mps", 0, None])
def test_bad_names(name):
    with pytest.raises(lg.LumigradError, match=r"lg\.device: expected"):
        lg.device(name)


def test_a_missing_extra_gives_its_command():
    script = """
import sys
sys.modules.update(torch=None, jax=None)
import lumigrad as lg
for name in ("cuda", "xla"):
    try:
        lg.device(name)
    except lg.LumigradError as error:
        print(error)
print(lg.available_devices())
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert lines[0].endswith("pip install torch")
    assert lines[1].endswith("pip install jax")
    assert lines[2] == "[lg.device('cpu')]"


class Pair(NamedTuple):
    first: object
    second: object


def test_a_tree_goes_there_and_back(device):
    shared = np.arange(6, dtype=np.float32).reshape(2, 3).T[::-1]
    params = lg.ComponentArray(a=floats(1, 2), b=floats(0, 0), c=floats(3)).tie("a", "b")
    tree = {
        "params": params,
        "key": lg.random.key(2**63 + 5),
        "pair": Pair(shared, [shared, np.float32(2), np.zeros((0, 2), np.int8)]),
        "others": ("text", None, True, 3, 2.5, np.array(["a"])),
    }
    moved = device(tree)
    assert_on(device, moved, tree, 0)
    assert moved["params"].axes is params.axes
    assert moved["pair"].first is moved["pair"].second[0]
    assert type(CPU(moved)["pair"].second[1]) is np.float32
    assert f"dtype=uint32, device='{device}'" in repr(moved["key"])
    for twin in (pickle.loads(pickle.dumps(moved)), copy.deepcopy(moved)):
        assert_on(device, twin, tree, 0)


def test_a_move_is_a_copy(device):
    host = floats(1, 2)
    there = device(host)
    again, back = device(there), CPU(there)
    host[0] = back[1] = 9
    there[1] = 5
    assert_on(device, [there, again], [floats(1, 5), floats(1, 2)])
    assert CPU(host) is not host


def test_files_hold_plain_arrays(device, tmp_path):
    tree = {"p": lg.ComponentArray(w=floats(1, 2)), "n": np.int64(3), "x": floats(4)}
    lg.save(tmp_path / "tree", device(tree))
    assert_on(CPU, lg.load(tmp_path / "tree"), tree)
    lg.save(tmp_path / "weights", {"w": floats(7, 8)})
    params, _ = lg.load_weights(tmp_path / "weights", device(tree["p"]), {})
    assert_on(device, params, lg.ComponentArray(w=floats(7, 8)))


def test_dlpack_in_and_out(device):
    tensor = torch.arange(3.0, requires_grad=True)
    moved = device({"x": tensor})["x"]
    exported = torch.from_dlpack(moved)
    assert exported.tolist() == [0, 1, 2]
    tensor.detach().add_(1)
    exported.add_(1)
    assert_on(device, moved, floats(0, 1, 2))
    assert_on(CPU, CPU(tensor), floats(1, 2, 3))
    assert torch.from_dlpack(device(lg.random.key(1))).dtype == torch.uint32
    with pytest.raises(TypeError, match="bfloat16"):
        device(tensor.bfloat16())


def test_arrays_that_are_not_on_the_host_come_in_directly(device):
    source = torch.tensor([1, 2**32 - 1], dtype=torch.uint32)
    value = discovery._levels[device.name].import_array(source)
    source.zero_()
    assert (value.dtype, np.asarray(value).tolist()) == (np.uint32, [1, 2**32 - 1])


def test_batches_are_moved_one_at_a_time_and_freed(device):
    batches = device.batches([(floats(n), "label") for n in range(3)])
    for _ in range(2):
        iterator, seen = iter(batches), []
        for n in range(len(batches)):
            batch = next(iterator)
            assert_on(device, batch, (floats(n), "label"))
            seen.append(weakref.ref(batch[0].value.data))
            del batch
            gc.collect(0)
            assert not any(reference() is not None for reference in seen)


@pytest.mark.parametrize("run", [lambda f: f, lg.jit], ids=["eager", "compiled"])
def test_transfer_is_differentiable(device, run):
    gradient = run(lg.grad(lambda x: CPU(2 * device(x))[0]))
    product = run(lg.grad(lambda x: CPU(device(x) @ device(x))[0, 1]))
    for _ in range(2):
        assert_on(CPU, gradient(floats(1, 2, 3)), floats(2, 0, 0))
        square = np.arange(1, 10, dtype=np.float32).reshape(3, 3)
        assert_on(CPU, product(square), np.float32([[2, 6, 8], [0, 2, 0], [0, 3, 0]]))
    assert_on(device, run(lg.grad(lambda x: np.sum(CPU(x))))(device(floats(1))), floats(1))
    assert_on(device, run(lg.vmap(device))(square), square)
    assert_on(device, run(lambda x: lg.jvp(device, (x,), (x,)))(square), (square, square))


@pytest.mark.parametrize("run", [lambda f: f, lg.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("names", [("xla:0", "xla:1"), ("torch:cpu", "xla:0")])
def test_mixing_devices_names_both(names, run):
    first, second = map(lg.device, names)
    x, y = first(floats(1, 2)), second(floats(3, 4))

    def assign(x, y):
        x[:1] = y[:1]

    for function in (np.add, np.dot, lg.grad(np.dot), lambda *a: np.stack(a), assign):
        with pytest.raises(ValueError, match=f"{names[0]} and {names[1]}"):
            run(function)(x, y)
    with pytest.raises(lg.LumigradError, match=f"cpu and {names[0]}"):
        lg.get_device((x, floats(1)))
    total = run(lambda x, y: second(x) + y)(x, y)
    assert_on(second, total, floats(4, 6))
    if names[1] == "xla:1":
        assert [place.id for place in total.value.data.devices()] == [1]


def test_a_component_array_on_a_device(device):
    p = device(lg.ComponentArray(a=floats(1, 2), b=floats(3)))
    gradient = lg.grad(lambda p: np.sum(p.a**2) + np.sum(p.a) * p.b[0])
    for run in (gradient, lg.jit(gradient)):
        assert_on(device, run(p), lg.ComponentArray(a=floats(5, 7), b=floats(3)))
    total = np.zeros_like(p)
    total += gradient(p)
    total.a[0] = 1
    total.b = 4
    assert_on(device, 2 * total - p, lg.ComponentArray(a=floats(1, 12), b=floats(5)))
    for constant in (lambda p: np.sum(p.data), lambda p: 1.0):
        assert lg.get_device(lg.grad(constant)(p)) == device
        assert lg.get_device(lg.jit(lg.grad(constant))(p)) == device


def test_one_element_is_lazy_only_on_the_cpu(device):
    lazy = lg.OneElement(np.float32(5), (1, 0), (2, 2))
    assert isinstance(CPU(lazy), lg.OneElement)
    assert_on(device, device(lazy), np.float32([[0, 0], [5, 0]]))
    assert_on(device, lg.OneElement(device(np.float32(5)), 1, 2) + 1, floats(1, 6))
    assert_on(device, lg.grad(lambda x: x[1])(device(floats(1, 2))), floats(0, 1))
