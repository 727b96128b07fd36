"""One comparison of a function with its PyTorch twin: values and gradients, eager and compiled."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pytest
import torch

import lumigrad as lg

TOLERANCES = {np.float32: 3e-5, np.float64: 1e-11}

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
both_backends = pytest.mark.parametrize(
    "run", [lambda f: f, lambda f: lg.jit(f, strict=True)], ids=["eager", "compiled"]
)


class Case(NamedTuple):
    ours: Callable
    theirs: Callable
    arguments: Sequence[np.ndarray]  # the floating ones are differentiated
    label: object = ""


def _is_floating(array):
    return array.dtype.kind == "f"


def _reference(case, arguments):
    """PyTorch's value in float64, a random cotangent, and the gradients for it."""
    tensors = [
        torch.tensor(a.astype(np.float64), requires_grad=True)
        if _is_floating(a)
        else torch.tensor(a)
        for a in arguments
    ]
    value = case.theirs(*tensors)
    seed = np.random.default_rng(0).normal(size=tuple(value.shape)).astype(np.float32)
    wanted = [tensor for tensor in tensors if tensor.requires_grad]
    gradients = torch.autograd.grad(value, wanted, torch.tensor(seed, dtype=value.dtype))
    return seed, [value.detach().numpy(), *[gradient.numpy() for gradient in gradients]]


def _value_and_gradients(function, arguments, seed):
    def weighted(*arguments):
        value = function(*arguments)
        return np.sum(value * seed), value

    wanted = tuple(i for i, argument in enumerate(arguments) if _is_floating(argument))
    gradients, value = lg.grad(weighted, wanted, has_aux=True)(*arguments)
    return [value, *gradients]


def assert_close(actual, expected, dtype, label=""):
    assert (actual.shape, actual.dtype) == (expected.shape, dtype), label
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=TOLERANCES[dtype] * scale, err_msg=str(label)
    )


def compare(cases, dtype, compiled=4):
    """Every case on plain arrays and under `grad`. The first `compiled` also share one `jit`."""
    checked = []
    for case in cases:
        arguments = [a.astype(dtype) if _is_floating(a) else a for a in case.arguments]
        seed, expected = _reference(case, arguments)
        plain = case.ours(*arguments)
        assert isinstance(plain, np.ndarray | np.generic)
        assert_close(plain, expected[0], dtype, case.label)
        _assert_all_close(_value_and_gradients(case.ours, arguments, seed), expected, dtype, case)
        checked.append((case, arguments, seed, expected))
    cases, arguments, seeds, expected = zip(*checked[:compiled], strict=True)
    functions = [case.ours for case in cases]
    together = lg.jit(lambda *inputs: list(map(_value_and_gradients, functions, *inputs)), True)
    # The call that records may answer from NumPy, so the one that counts is a replay.
    together(arguments, tuple(map(np.zeros_like, seeds)))
    for case, actual, wanted in zip(cases, together(arguments, seeds), expected, strict=True):
        _assert_all_close(actual, wanted, dtype, case)
    assert together.recordings == 1, together.explain()


def _assert_all_close(actual, expected, dtype, case):
    for position, pair in enumerate(zip(actual, expected, strict=True)):
        assert_close(
            *pair, dtype, f"{case.label}, {f'gradient {position}' if position else 'value'}"
        )


def replayed(function, *arguments):
    """The second call's result, which a compiled function gives from its recording."""
    function(*arguments)
    return function(*arguments)


def summed_gradient(function, argnums=0):
    return lg.grad(lambda *arguments: np.sum(function(*arguments)), argnums)


def draw(rng, low, high, count):
    """`count` Python integers from `low` to `high`, both included."""
    return tuple(rng.integers(low, high + 1, count).tolist())


def torch_padded(x, pairs, value=0.0):
    return torch.nn.functional.pad(x, [n for pair in reversed(pairs) for n in pair], value=value)
