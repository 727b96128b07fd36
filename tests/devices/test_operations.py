"""The table of NumPy cases, the primitives at their edges, and every layer, on each device."""

import importlib
import itertools
import pkgutil

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import _control, _primitives, nn, ops  # noqa: F401
from lumigrad._core import PRIMITIVES
from lumigrad._executors.accelerator.preparing import COMPOSITES
from tests.devices.helpers import CPU, assert_on, is_xla, normal
from tests.devices.layers import FAMILIES, gradient_of, model_of
from tests.numpy_api.harness import assert_matches, leaves, make_inputs, split_floats
from tests.numpy_api.test_table import GROUPS, accepted, scalar_loss, tolerance

# It compares with None, which needs no device.
ON_THE_HOST = ("m == None",)


@pytest.mark.parametrize("executor", ["torch", "xla"])
def test_every_primitive_has_a_lowering(executor):
    for module in pkgutil.iter_modules(_primitives.__path__):
        importlib.import_module(f"{_primitives.__name__}.{module.name}")
    table = importlib.import_module(f"lumigrad._executors.{executor}.lowerings").LOWERINGS
    needed = {
        name
        for name, primitive in PRIMITIVES.items()
        if primitive.expand is None and primitive not in COMPOSITES and "_kernel" not in name
    }
    # Reverse mode removes this one before any executor sees it.
    assert needed - {"custom_tangent"} == {name for name in table if "_kernel" not in name}


@pytest.mark.parametrize("group", GROUPS)
def test_the_table_of_cases_compiled(wide_device, group):
    cases, inputs = GROUPS[group], make_inputs(1)
    functions = [(case.function, case.names) for case in cases]
    run = lg.jit(lambda x: [f(*[x[name] for name in names]) for f, names in functions], True)
    for case, results in zip(cases, run(wide_device(inputs)), strict=True):
        assert_matches(leaves(results), case.reference(inputs), case.source)


@pytest.mark.parametrize("form", ["float64", "float32", "empty", "0-d"])
def test_the_table_of_cases_eagerly(form):
    device, inputs = lg.device("torch:cpu"), make_inputs(2, form)
    for case in accepted([case for cases in GROUPS.values() for case in cases], inputs, form):
        results = case(device(inputs))
        assert_matches(results, case.reference(inputs), case.source, tolerance(form))
        if form == "float64" and not case.source.endswith(ON_THE_HOST):
            assert not any(isinstance(x, np.ndarray) for x in results), case.source


@pytest.mark.parametrize("group", GROUPS)
def test_the_derivatives_of_the_table(group):
    cases = GROUPS[group]

    def gradient(inputs):
        floats, others = split_floats(inputs)
        return lg.grad(lambda x: sum(scalar_loss(case, others)(x) for case in cases))(floats)

    device, inputs = lg.device("torch:cpu"), make_inputs(3)
    assert_on(device, gradient(device(inputs)), gradient(inputs), 1e-9, group)


def pairs(values, dtype):
    return tuple(np.array(list(itertools.product(values, repeat=2)), dtype).T)


def on_integers(x, y):
    slots = np.arange(len(x)) % 5
    combined = []
    for ufunc in (np.add, np.multiply, np.maximum, np.minimum):
        combined.append(x[:5].copy())
        ufunc.at(combined[-1], slots, y)
    return [
        *(x + y, x - y, x * y, x // y, x % y, np.fmod(x, y), x << y, x >> y, ~x, x < y, x <= y),
        *(np.maximum(x, y), np.abs(x), np.sign(x), np.bitwise_count(x), np.gcd(x, y), x ** (y & 3)),
        *(np.max(x), np.min(x), np.argsort(y, kind="stable"), np.minimum.accumulate(y), x @ y),
        *(x.astype(np.float32), x.astype(np.int64), x.astype(np.uint16), combined),
    ]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint32, np.int64, np.uint64])
def test_integers_at_their_limits(device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, y = pairs([low, high, high - 1, high // 2 + 1, 0, 1, 6, 64, -1 if low else 9], dtype)
    with np.errstate(all="ignore"):
        expected = on_integers(x, y)
    assert_on(device, lg.jit(on_integers, True)(*device((x, y))), expected, 1e-7)


def on_floats(x, y):
    combined = np.zeros_like(x, shape=5)
    np.maximum.at(combined, np.arange(len(x)) % 5, x)
    return [
        *(x // y, x % y, np.fmod(x, y), np.power(x, y), np.maximum(x, y), np.hypot(x, y)),
        *(np.sign(x), np.cbrt(x), np.rint(x), np.exp2(x), np.log1p(x), np.arctan2(x, y)),
        *(np.signbit(x % y) & (x % y == 0), np.max(x), np.min(y), np.maximum.accumulate(x)),
        *(np.argsort(y, kind="stable"), np.argmax(x), np.spacing(x), combined),
    ]


def test_floats_at_their_limits(device):
    x, y = pairs([0.0, -0.0, 1, -1, 2.5, -27, np.inf, -np.inf, np.nan], np.float32)
    with np.errstate(all="ignore"):
        expected = on_floats(x, y)
    assert_on(device, lg.jit(on_floats, True)(*device((x, y))), expected, 2e-6)


def test_the_last_write_to_a_slot_stays(device):
    def write(x, index, values):
        x[index] = values
        flags = np.zeros_like(x, bool)
        np.logical_or.at(flags, index, values > 990)
        return x, flags

    arguments = np.zeros(3, np.float32), np.arange(1000) % 2, np.arange(1000, dtype=np.float32)
    expected = np.float32([998, 999, 0]), np.array([True, True, False])
    assert_on(device, write(*device(arguments)), expected)


def test_random_draws_have_the_same_bits(device):
    def draws(key):
        first, second = lg.random.split(key)
        return lg.random.uniform(first, (9,), np.float32), lg.random.integers(second, -5, 99, (9,))

    key = lg.random.key(7)
    assert_on(device, lg.jit(draws)(device(key)), draws(key), 0)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_through_every_layer(device, family):
    model, x = model_of(family), normal(*FAMILIES[family][1])
    params, state = lg.setup(model, rng=0)
    gradient = gradient_of(model)
    expected = gradient(params, x, state)
    for run in [lg.jit(gradient, True)] + [gradient] * (not is_xla(device)):
        assert_on(device, run(*device((params, x, state))), expected, 2e-4)


def test_the_families_have_every_layer():
    text = " ".join(repr(model_of(family)) for family in FAMILIES)
    layers = [name for name in nn.__all__ if isinstance(getattr(nn, name), type)]
    missing = {name for name in layers if f"{name}(" not in text}
    assert missing <= {"Layer", "RecurrentCell", "Stateful", "Lambda", "Padded"}  # Padded is data


def kernels(x, w, volume, line):
    statistics = np.zeros(4), np.ones(4)
    return [
        ops.conv(x, w, stride=(2, 1), padding=((0, 2), (1, 1)), dilation=(1, 2), groups=2),
        ops.conv(volume, volume[:, :, :2, :2, :2], padding="same"),
        ops.conv_transpose(line, line[:, :, :3], stride=2, output_padding=1),
        ops.max_pool(np.round(x), (3, 2), stride=(2, 1), padding=1),
        ops.max_pool(x, 2, padding="same", ceil_mode=True),
        ops.max_pool(volume, 2, stride=1),
        ops.max_pool(line, 2, dilation=2),
        *ops.batch_norm(x, w[:, 0, 0, 0], w[:, 1, 0, 0], *statistics, training=True),
    ]


def test_kernels_to_second_order_and_batched(wide_device):
    shapes = (2, 4, 5, 6), (4, 2, 2, 2), (1, 2, 3, 3, 3), (2, 2, 7)
    arguments = tuple(normal(*shape, dtype=np.float64) for shape in shapes)

    def derivatives(*arguments):
        gradient = lg.grad(lambda a: sum(np.sum(np.sin(y)) for y in kernels(*a)))
        bend = lg.grad(lambda a: sum(np.sum(g**2) for g in gradient(a)))(arguments)
        batched = lg.vmap(gradient)(tuple(np.stack([a, -a]) for a in arguments))
        return kernels(*arguments), bend, batched

    actual = lg.jit(derivatives, True)(*wide_device(arguments))
    assert_on(wide_device, actual, derivatives(*arguments), 1e-8)


def test_kernels_write_into_out(device):
    def both(x, w, out):
        ops.conv(x, w, out=out[:, :2])
        ops.max_pool(x, 2, stride=1, out=out[:, 2:])

    arguments = normal(1, 2, 4), normal(2, 2, 2), np.zeros((1, 4, 3), np.float32)
    moved = device(arguments)
    both(*arguments)
    lg.jit(both)(*moved)
    assert_on(device, moved, arguments)
    assert CPU(moved[2]).any()
