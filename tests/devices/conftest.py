"""Each test with a `device` runs on the two host devices, and on a real GPU if there is one."""

import warnings

import pytest

import lumigrad as lg


def _real_gpu():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = lg.gpu_device()
    if found == lg.cpu_device():
        pytest.skip("there is no GPU")
    return found


@pytest.fixture(params=["torch:cpu", "xla:1", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return _real_gpu() if request.param == "gpu" else lg.device(request.param)


@pytest.fixture
def wide_device(device):
    """For tests that need float64."""
    if device.name.startswith("metal"):
        pytest.skip("Metal has no float64")
    return device
