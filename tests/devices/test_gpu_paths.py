"""What can be learned of real GPUs without one: placement with PyTorch's fake tensors, which
kernels are called, Metal's float32, and the bookkeeping around a CUDA graph."""

from collections import Counter
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import lumigrad as lg
from lumigrad import nn, optim
from lumigrad._core import trees
from lumigrad._executors.torch import TorchDevice
from tests.devices.helpers import CPU, assert_on, floats, normal
from tests.devices.layers import FAMILIES, gradient_of, model_of
from tests.train.helpers import MSE, NOISY, everything, network, regression

TYPES = {"cuda": "cuda", "metal": "mps", "oneapi": "xpu"}


class FakeDevice(TorchDevice):
    """Fake tensors have a place but no values. Only the flags of checks may be read."""

    def download(self, data, dtype):
        assert dtype.kind == "b" or self.may_be_read, "a value was read from the device"
        return np.ones(data.shape, dtype)


@pytest.fixture(params=TYPES)
def fake(request):
    level = FakeDevice(f"{request.param}:0", request.param, 0)
    level.captures = level.may_be_read = False
    with FakeTensorMode(allow_non_fake_inputs=True):
        yield lg.Device(level)


def assert_placed(device, tree):
    assert lg.get_device(tree) == device
    for leaf in trees.leaves(tree):
        if hasattr(leaf, "value"):
            tensor = leaf.value.data
            assert (tensor.device.type, tensor.shape) == (TYPES[device.name[:-2]], leaf.shape)
            assert tensor.dtype != torch.float64 or device.name != "metal:0"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gradient_through_every_layer_stays_on_its_device(fake, family):
    model = model_of(family)
    params, state = lg.setup(model, rng=0)
    arguments = fake((params, normal(*FAMILIES[family][1]), state))
    gradient = gradient_of(model)
    assert_placed(fake, (lg.jit(gradient, True) if fake.name != "cuda:0" else gradient)(*arguments))


def test_flat_gradients_transfers_and_steps_keep_their_places(fake):
    p = fake(lg.ComponentArray(a=floats(1, 2), b=floats(3)))
    gradient = lg.grad(lambda p: np.sum(p.a**2) + np.sum(p.a) * p.b[0])(p)
    assert_placed(fake, [gradient, fake(lg.OneElement(np.float32(1), 0, 3))])
    assert gradient.axes is p.axes
    fake._level.may_be_read = True
    ts = network(NOISY, device=fake)
    assert_placed(fake, [ts.train_step(MSE, regression(8)), ts.params, ts.opt_state])
    square = np.eye(3, dtype=np.float32)
    assert type(lg.grad(lambda x: CPU(2 * fake(x))[0])(floats(1, 2, 3))) is np.ndarray
    assert type(lg.grad(lambda x: CPU(fake(x) @ fake(x))[0, 1])(square)) is np.ndarray


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names[function.overloadpacket.__name__] += 1
        return function(*args, **(kwargs or {}))


def test_a_step_reaches_the_library_kernels_and_reads_the_device_once(monkeypatch):
    model = nn.Chain(
        nn.Conv(1, 2, (3, 3)), nn.BatchNorm(2), nn.Conv(2, 2, (1, 1)), nn.MaxPool((2, 2))
    )
    device = lg.device("torch:cpu")
    ts, batch = network(model, device=device), device((normal(4, 1, 6, 6), normal(4, 2, 2, 2)))
    ts.train_step(MSE, batch)
    reads, download = [], device._level.download
    monkeypatch.setattr(device._level, "download", lambda *a: reads.append(a) or download(*a))
    with Calls() as calls:
        ts.train_step(MSE, batch)
    kernels = (
        "convolution _batch_norm_with_update_functional max_pool2d_with_indices batch_norm_backward"
    )
    kernels += " convolution_backward max_pool2d_with_indices_backward"
    assert set(kernels.split()) <= set(calls.names)
    assert (len(reads), calls.names["_local_scalar_dense"], calls.names["as_strided"]) == (1, 0, 0)


def test_tf32_is_off_only_while_our_kernels_run():
    switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    before, level = [switch.fp32_precision for switch in switches], TorchDevice("cuda:0", "cuda", 0)
    with level.exact():
        with level.exact():
            pass
        assert [switch.fp32_precision for switch in switches] == ["ieee"] * 2
    assert [switch.fp32_precision for switch in switches] == before


@pytest.mark.parametrize("parent", [torch.backends, torch.backends.cudnn], ids=["all", "cuda"])
def test_tf32_switches_go_on_inheriting(parent, monkeypatch):
    monkeypatch.setattr(parent, "fp32_precision", "tf32")
    with TorchDevice("cuda:0", "cuda", 0).exact():
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    parent.fp32_precision = "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"


def test_captures_share_a_stream_and_no_workspace(monkeypatch):
    cuda, level = MagicMock(), TorchDevice("cuda:0", "cuda", 0)
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", cuda.clear, raising=False)
    for _ in range(2):
        level.capture(cuda.step)
    calls = [name for name, *_ in cuda.mock_calls if name in ("Stream", "step", "clear")]
    assert calls == ["Stream", *["step", "clear", "step", "clear"] * 2]


class MissingKernels(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if any(word in function.overloadpacket.__name__ for word in ("linalg", "frexp")):
            raise NotImplementedError(f"{function} is not implemented for the MPS device")
        return function(*args, **(kwargs or {}))


def test_numpy_stands_in_for_kernels_that_a_device_lacks():
    def function(a):
        return np.linalg.solve(a, a[0] + 1), np.linalg.eigh(a)[0], np.frexp(a)[1]

    a, device = np.array([[4, 1], [1, 9]], np.float32), lg.device("torch:cpu")
    with MissingKernels():
        results = [f(device(a)) for f in (function, lg.jit(function, True))]
        with pytest.raises(np.linalg.LinAlgError):
            function(device(0 * a))
    assert_on(device, results, [function(a)] * 2, 1e-5)


def test_without_float64_inputs_raise_and_intermediates_are_narrow():
    level = TorchDevice("narrow", "torch", 0)
    level.has_float64 = False
    device = lg.Device(level)
    with pytest.raises(TypeError, match=r"no float64. Convert with x.astype\(np.float32\)"):
        device(np.zeros(2))
    with pytest.raises(TypeError, match="no float64"):
        network(dtype=np.float64, device=device)
    wide = device(floats(1.5, -3, 0, np.inf)) * np.float64(2)
    assert wide.value.data.dtype == torch.float32
    assert_on(device, np.copysign(wide, -wide), np.array([-3, 6, -0.0, -np.inf]))
    guarded = lg.jit(lambda x, number: x * float(number), True)
    for _ in range(2):
        assert_on(device, guarded(device(floats(1)), 0.5), floats(0.5))
    assert guarded.recordings == 1
    ts, reference = network(NOISY, device=device), network(NOISY)
    for trainer in (ts, reference):
        trainer.fit(MSE, regression(20), epochs=2, batch_size=10, progress=False)
    assert_on(device, ts.params.layer_3, reference.params.layer_3, 1e-3)


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: a launch repeats the kernels on the same tensors, and no Python
    of the library's runs. As on CUDA, the host cannot read a value during capture."""

    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function in (
            torch.ops.aten._local_scalar_dense.default,
            torch.ops.aten.lift_fresh.default,
        ):
            raise RuntimeError("operation not permitted when stream is capturing")
        result = function(*args, **(kwargs or {}))
        if not function.is_view:
            self.kernels.append((function, args, kwargs or {}, result))
        return result

    def launch(self):
        for function, args, kwargs, result in self.kernels:
            fresh = function(*args, **kwargs)
            for old, new in zip(trees.leaves(result), trees.leaves(fresh), strict=True):
                if old is not new:
                    old.copy_(new)


class CapturingDevice(TorchDevice):
    def __init__(self, fails=False):
        super().__init__("capturing", "torch", 0)
        self.captures, self.fails, self.tapes = True, fails, []

    def capture(self, step):
        if self.fails:
            raise RuntimeError("out of luck\nand details")
        with Tape() as tape:
            result = step()
        self.tapes.append(tape)
        return tape.launch, result


@pytest.mark.parametrize("fails", [False, True])
def test_training_by_a_captured_graph_or_after_a_failed_capture(fails):
    def train(place):
        model = nn.Chain(
            nn.Dense(3, 4, bias=False), nn.BatchNorm(4), nn.Dropout(0.5), nn.Dense(4, 2)
        )
        ts, other = (network(model, optim.Adam(0.01), seed=n, device=place) for n in (0, 1))
        losses = [t.train_step(MSE, regression(8, seed)) for seed in range(3) for t in (ts, other)]
        with pytest.raises(lg.NonFiniteError, match="step 3"):
            ts.train_step(MSE, (np.full((8, 3), np.nan), np.zeros((8, 2))))
        ts.adjust(lr=0.1)
        ts.fit(MSE, regression(24), epochs=2, batch_size=8, progress=False)
        return ts.explain(), (losses, everything(ts), everything(other))

    level = CapturingDevice(fails)
    report, results = train(lg.Device(level))
    assert_on(lg.Device(level), results, train(CPU)[1], 1e-4)
    assert len(level.tapes) == (0 if fails else 2)
    assert ("capturing it failed (out of luck)" if fails else "as one CUDA graph") in report


def test_a_captured_graph_follows_inputs_that_begin_to_change_and_its_guards():
    level = CapturingDevice()
    device = lg.Device(level)
    function = lg.jit(lambda x, y: x + y if x[0] > 0 else x - y)
    x, y = device((floats(1), floats(10)))
    results = [function(x, y) for _ in range(3)]
    results += [function(x, device(floats(n))) for n in (20, 30)]
    results.append(function(device(floats(-1)), y))
    assert_on(device, results, [floats(n) for n in (11, 11, 11, 21, 31, -11)])
    assert len(level.tapes) == 3
    loop = lg.jit(lambda x: lg.while_loop(lambda y: y[0] < 4, lambda y: y + 1, x, 9))
    assert_on(device, [loop(x), loop(x)], [floats(4)] * 2)
    assert "its scan waits for the host" in loop.explain()


@pytest.mark.parametrize("family", FAMILIES)
def test_every_layer_can_be_captured(family):
    model, level = model_of(family), CapturingDevice()
    params, state = lg.setup(model, rng=0)
    gradient, device = lg.jit(gradient_of(model), True), lg.Device(level)
    for seed in range(3):
        arguments = params, normal(*FAMILIES[family][1], seed=seed), state
        actual = gradient(*device(arguments))
    assert_on(device, actual, gradient_of(model)(*arguments), 2e-4)
    assert len(level.tapes) == 1, gradient.explain()
