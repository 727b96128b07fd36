"""The `out=` forms: plain, compiled, and under `lg.autodiff`."""

import itertools
from functools import partial

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import ops
from tests.ops.helpers import both_backends

KEY = lg.random.key(3)
INDEX = np.array([0, 0, 2])


def batch_norm(x, weight, out=None):
    running = np.zeros(2), np.ones(2)
    return ops.batch_norm(x, weight, None, *running, training=True, out=(out, None, None))[0]


IMAGES = (3, 2, 4)
KERNELS = {
    "conv": (partial(ops.conv, padding="same"), [IMAGES, (2, 2, 3)]),
    "depthwise_conv": (partial(ops.depthwise_conv, padding=1, flip=True), [IMAGES, (2, 1, 3)]),
    "conv_transpose": (partial(ops.conv_transpose, padding=1), [IMAGES, (2, 2, 3)]),
    "max_pool": (partial(ops.max_pool, window=3, stride=1, padding=1), [IMAGES]),
    "mean_pool": (partial(ops.mean_pool, window=3, stride=1, padding=1), [IMAGES]),
    "lp_pool": (partial(ops.lp_pool, p=2, window=1), [IMAGES]),
    "gather": (partial(ops.gather, index=INDEX), [IMAGES]),
    "dropout": (partial(ops.dropout, KEY, p=0.4), [IMAGES]),
    "batch_norm": (batch_norm, [IMAGES, (2,)]),
}
every_kernel = pytest.mark.parametrize("name", KERNELS)


def prepared(name):
    function, shapes = KERNELS[name]
    rng = np.random.default_rng(0)
    return function, [rng.normal(size=shape) for shape in shapes], rng


@every_kernel
@both_backends
def test_out_may_be_a_view_that_overlaps_the_input(name, run):
    function, (x, *rest), _ = prepared(name)

    @run
    def shifted(buffer, *rest):
        out = buffer[:, :, :0:-1]
        assert function(buffer[:, :, :4], *rest, out=out) is out

    for _ in range(2):
        buffer = np.concatenate([x, np.zeros((3, 2, 1))], axis=2)
        shifted(buffer, *rest)
        np.testing.assert_allclose(buffer[:, :, :0:-1], function(x, *rest), atol=1e-12)
        np.testing.assert_array_equal(buffer[:, :, 0], x[:, :, 0])


def check_activities(function, inputs, rng, kinds, run=lambda f: f):
    """Shadows that start as ones gain the true gradient, though the input is overwritten later."""

    def kernel(y, *inputs):
        x = inputs[0].copy()
        function(x, *inputs[1:], out=y)
        x[...] = 0

    @run
    def differentiate(arrays, shadows):
        activities = [
            lg.Const(a) if kind is lg.Const else kind(a, s if width > 1 else s[0])
            for kind, a, s in zip(kinds, arrays, shadows, strict=True)
        ]
        lg.autodiff(kernel, *activities)

    width = 2 if lg.BatchDuplicated in kinds else 1
    expected, pullback = lg.vjp(function, *inputs)
    for _ in range(2):
        seeds, y = rng.normal(size=(width, *expected.shape)), np.full(expected.shape, np.nan)
        shadows = [[np.ones_like(x) for _ in seeds] for x in inputs]
        shadows.insert(0, [seed.copy() for seed in seeds])
        differentiate([y, *inputs], shadows)
        np.testing.assert_allclose(y, expected, atol=1e-12)
        for seed, (of_output, *of_inputs) in zip(seeds, zip(*shadows, strict=True), strict=True):
            seeded = kinds[0] is not lg.Const
            np.testing.assert_array_equal(of_output, 0 if seeded else seed)
            for kind, shadow, gradient in zip(kinds[1:], of_inputs, pullback(seed), strict=True):
                gained = gradient if seeded and kind is not lg.Const else 0
                np.testing.assert_allclose(shadow, 1 + gained, atol=1e-12)


@every_kernel
def test_every_mix_of_activities(name):
    function, inputs, rng = prepared(name)
    for active in (lg.Duplicated, lg.BatchDuplicated):
        for kinds in itertools.product([lg.Const, active], repeat=1 + len(inputs)):
            check_activities(function, inputs, rng, kinds)
    check_activities(function, inputs, rng, [lg.Duplicated] * (1 + len(inputs)), lg.jit)


@every_kernel
def test_inputs_may_be_overwritten_between_the_two_halves(name):
    function, inputs, rng = prepared(name)
    expected, pullback = lg.vjp(function, *inputs)
    seed = rng.normal(size=expected.shape)
    arrays = [np.zeros_like(expected), *map(np.copy, inputs)]
    shadows = [seed.copy(), *map(np.ones_like, inputs)]

    def kernel(y, *inputs):
        function(*inputs, out=y)

    _, reverse = lg.autodiff_split(kernel, *map(lg.Duplicated, arrays, shadows))
    for array in arrays:
        array[...] = np.nan
    reverse()
    for shadow, gradient in zip(shadows[1:], pullback(seed), strict=True):
        np.testing.assert_allclose(shadow, 1 + gradient, atol=1e-12)


@both_backends
@pytest.mark.parametrize(
    ("function", "source_gains", "output_ends"),
    [(partial(ops.scatter, "add"), [1, 1, 3], [1, 2, 3]), (ops.gather, [3, 0, 3], [0, 0, 0])],
)
def test_shadows_of_scatter_and_gather(run, function, source_gains, output_ends):
    def kernel(out, src):
        function(src, INDEX, out=out)

    call = run(lambda y, dy, x, dx: lg.autodiff(kernel, lg.Duplicated(y, dy), lg.Duplicated(x, dx)))
    for _ in range(2):
        dy, dx = np.array([1.0, 2, 3]), np.ones(3)
        call(np.zeros(3), dy, np.ones(3), dx)
        assert ((dx - 1).tolist(), dy.tolist()) == (source_gains, output_ends)


def test_accumulating_forms_are_differentiable_in_what_out_held():
    def accumulated(dy, w, start, beta):
        return ops.conv_grad_input(dy, w, IMAGES, padding=1, out=start.copy(), alpha=2, beta=beta)

    _, (dy, w), rng = prepared("conv")
    lg.testing.check_grads(accumulated, (dy, w, rng.normal(size=IMAGES), np.float64(0)))


@every_kernel
def test_a_wrong_out_raises_and_stays_as_it_was(name):
    function, inputs, _ = prepared(name)
    frozen = np.zeros(IMAGES)
    frozen.flags.writeable = False
    for out, kind in [
        (np.zeros((1, *IMAGES)), ValueError),
        (np.zeros(IMAGES, int), TypeError),
        (frozen, ValueError),
        (np.zeros(IMAGES).tolist(), TypeError),
    ]:
        with pytest.raises(kind, match=f"{name}: .*out") as caught:
            function(*inputs, out=out)
        assert isinstance(caught.value, lg.LumigradError) and not np.any(out)


def test_batch_norm_checks_all_three_before_writing_any():
    x, y, means, variances = np.arange(6.0).reshape(3, 2), np.zeros((3, 2)), np.zeros(2), np.ones(2)
    with pytest.raises(ValueError, match="out of shape"):
        ops.batch_norm(x, None, None, means, variances, training=True, out=(y, means, np.ones(3)))
    assert not y.any() and not means.any()


def test_a_plain_out_cannot_take_a_derivative():
    out = np.zeros(3)
    with pytest.raises(lg.TraceError):
        lg.grad(lambda x: np.sum(ops.gather(x, INDEX, out=out)))(np.ones(3))
    assert not out.any()
