import pytest

import lumigrad as lg


@pytest.fixture(params=["eager", "native", "torch:cpu", "xla"])
def backend(request):
    """Turns a function into one that gives the same plain arrays on that backend."""

    def on_backend(function):
        if request.param == "eager":
            return function
        compiled = lg.jit(function, strict=True)
        if request.param == "native":
            return compiled
        return lambda *args: lg.cpu_device()(compiled(*lg.device(request.param)(args)))

    return on_backend
