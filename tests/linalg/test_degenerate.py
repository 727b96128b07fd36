"""Derivatives at repeated values and singular matrices are right or NaN."""

import numpy as np
import pytest
from numpy.linalg import det, eig, eigh, eigvals, eigvalsh, lstsq, pinv, qr, slogdet, svd, svdvals
from numpy.testing import assert_allclose

import lumigrad as lg

RNG = np.random.default_rng(0)
WEIGHTS, DIRECTION = RNG.normal(size=(2, 5, 5))
TURN, TALL_TURN = qr(RNG.normal(size=(3, 3)))[0], qr(RNG.normal(size=(5, 5)))[0]
IDENTITY, TWO_EQUAL = np.eye(3), np.diag([1.0, 1, 3])
RANK_ONE = np.outer([1.0, 2, 3], [1, -1, 2])
JORDAN = np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]])
TALL = RNG.normal(size=(5, 3))


def turned(x):
    """The same values, which are then equal only up to rounding."""
    return TURN @ x @ TURN.T


def weighed(y):
    return (np.real(y) * WEIGHTS[: y.shape[0], : y.shape[1]]).sum()


def through_eigh(function):
    def loss(x):
        values, vectors = eigh(x)
        return weighed((vectors * function(values)) @ vectors.T)

    return loss


def through_svd(function):
    def loss(x):
        left, values, right = svd(x, full_matrices=False)
        return weighed((left * function(values)) @ right)

    return loss


def through_eig(x):
    values, vectors = eig(x)
    return weighed((vectors * np.exp(values)) @ np.linalg.inv(vectors))


def projector(vectors):
    return weighed(vectors @ vectors.conj().T)


# Each function is smooth at its point. These need the turning of vectors that are not unique.
UNDEFINED = {
    "exp at the identity": (through_eigh(np.exp), IDENTITY),
    "log at the identity, where every cotangent is zero": (through_eigh(np.log), IDENTITY),
    "log beside another value": (through_eigh(np.log), TWO_EQUAL),
    "exp at values equal but for rounding": (through_eigh(np.exp), turned(TWO_EQUAL)),
    "log1p, rounded to zero": (
        through_eigh(lambda w: np.log(1 + w / 9)),
        turned(TWO_EQUAL - IDENTITY),
    ),
    "singular values": (through_svd(np.square), TWO_EQUAL),
    "singular values of a rotation": (through_svd(np.square), TURN),
    "a zero singular value": (through_svd(np.sin), np.eye(5, 3) * [2, 1, 0]),
    "eig": (through_eig, TWO_EQUAL),
    "eig but for rounding": (through_eig, turned(TWO_EQUAL)),
    "a defective value": (lambda x: ((eigvals(x) - 1) ** 2).sum().real, JORDAN),
    "qr of dependent columns": (lambda x: weighed(np.matmul(*qr(x))), RANK_ONE),
}
DEFINED = {
    "a sum of eigenvalues": (lambda x: np.exp(eigvalsh(x)).sum(), IDENTITY),
    "unused vectors": (lambda x: (eigh(x)[0] ** 2).sum(), turned(TWO_EQUAL)),
    "another value's vector": (lambda x: projector(eigh(x)[1][:, 2:]), TWO_EQUAL),
    "the same but for rounding": (lambda x: projector(eigh(x)[1][:, 2:]), turned(TWO_EQUAL)),
    "picked by position": (lambda x: projector(eigh(x)[1].T[::-1][[0]].T), TWO_EQUAL),
    "scaled, then picked": (lambda x: projector((eigh(x)[1] * [1, 2, 3])[:, 2:]), TWO_EQUAL),
    "picked by a mask": (lambda x: projector(np.where(eigh(x)[0] > 2, eigh(x)[1], 0)), TWO_EQUAL),
    "the nuclear norm": (lambda x: svdvals(x).sum(), TURN),
    "the leading singular vector": (lambda x: projector(svd(x)[0][:, :1]), RANK_ONE),
    "of a tall matrix": (lambda x: projector(svd(x)[0][:, :1]), np.eye(5, 3) * [2, 0, 0]),
    "the null vector": (lambda x: projector(svd(x)[2][2:].T), np.diag([2.0, 1, 0])),
    "the null space": (lambda x: projector(svd(x)[0][:, 3:]), TALL),
    "eig's other vector": (lambda x: projector(eig(x)[1][:, 2:]), TWO_EQUAL),
    "eig's values": (lambda x: (eigvals(x) ** 2).sum().real, turned(TWO_EQUAL)),
    "beside a defective value": (lambda x: eigvals(x)[2].real, JORDAN),
    "pinv at equal values": (lambda x: weighed(pinv(x)), TALL_TURN[:, :3]),
    "pinv at a lower rank": (lambda x: weighed(pinv(x, 1e-3)), RANK_ONE),
    "pinv that truncates": (lambda x: weighed(pinv(x, 0.3)), turned(np.diag([3, 2, 0.5]))),
    "lstsq that truncates": (lambda x: weighed(lstsq(x, TALL, 0.5)[0]), TALL * [1, 1, 0.1]),
    "det at rank two": (det, np.arange(9.0).reshape(3, 3)),
    "det at rank one": (det, RANK_ONE),
}


def direction_for(x):
    return DIRECTION[: x.shape[0], : x.shape[1]]


def slopes(function):
    def both_modes(x):
        direction = direction_for(x).astype(x.dtype)
        return (lg.grad(function)(x) * direction).sum(), lg.jvp(function, (x,), (direction,))[1]

    return both_modes


def difference(function, x, step=1e-6):
    ahead, behind = (function(x + h * direction_for(x)) for h in (step, -step))
    return (ahead - behind) / (2 * step)


def everywhere(table, backend, dtype=np.float64):
    functions = [slopes(function) for function, _ in table.values()]
    run = backend(lambda *points: [f(x) for f, x in zip(functions, points, strict=True)])
    return dict(zip(table, run(*[x.astype(dtype) for _, x in table.values()]), strict=True))


# XLA takes half a minute to compile the whole tables, so it has the test of a sample below.
quick_backends = pytest.mark.parametrize("backend", ["eager", "native", "torch:cpu"], indirect=True)


@quick_backends
def test_a_slope_that_the_factors_cannot_give_is_nan(backend):
    for name, found in everywhere(UNDEFINED, backend).items():
        assert np.isnan(found).all(), name


@quick_backends
def test_repeated_values_that_do_not_matter_leave_the_slope_right(backend):
    for name, found in everywhere(DEFINED, backend).items():
        assert_allclose(found, difference(*DEFINED[name]), 1e-6, 1e-7, err_msg=name)


@pytest.mark.parametrize("backend", ["xla"], indirect=True)
def test_a_sample_on_xla(backend):
    defined = {name: DEFINED[name] for name in ("another value's vector", "det at rank two")}
    found = everywhere(defined | {"exp": UNDEFINED["exp at the identity"]}, backend)
    assert np.isnan(found.pop("exp")).all()
    for name, slope in found.items():
        assert_allclose(slope, difference(*DEFINED[name]), 1e-6, 1e-7, err_msg=name)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 2e-3), (np.float32, 5e-2)])
def test_a_closing_gap_is_right_until_it_is_nan(dtype, tolerance):
    for function in (through_eigh(np.exp), through_svd(np.square), through_eig):
        finite = []
        for gap in 10.0 ** -np.arange(1, 18):
            x = turned(np.diag([1, 1 + gap, 3]))
            for slope in slopes(function)(x.astype(dtype)):
                finite.append(np.isfinite(slope))
                if finite[-1]:
                    assert_allclose(slope, difference(function, x, 1e-4), tolerance, tolerance)
        assert all(finite[:8])
        assert not finite[-1]


@pytest.mark.parametrize("name", [*UNDEFINED, *DEFINED])
def test_second_derivatives_are_right_or_nan(name):
    function, x = (UNDEFINED | DEFINED)[name]
    direction = direction_for(x)
    step = 1e-4
    ahead, behind = (function(x + h * direction) for h in (step, -step))
    expected = (ahead - 2 * function(x) + behind) / step**2
    for mode in (0, 1):
        for bend in slopes(lambda x, mode=mode: slopes(function)(x)[mode])(x):
            assert np.isfinite(bend) or not name.startswith(("det", "pinv at equal", "lstsq"))
            assert np.isnan(bend) or bend == pytest.approx(expected, 1e-3, 1e-3)


def test_only_the_matrix_with_repeated_values_gets_nan():
    stack, function = np.stack([IDENTITY, np.diag([1.0, 2, 3])]), through_eigh(np.log)

    def in_a_loop(stack):
        return lg.scan(lambda total, x: (total + function(x), None), 0.0, stack)[0]

    for loss in (lambda stack: lg.vmap(function)(stack).sum(), in_a_loop):
        gradient = lg.grad(loss)(stack)
        assert np.isnan(gradient[0]).any()
        assert_allclose(gradient[1], lg.grad(function)(stack[1]))


def test_values_below_a_threshold_do_not_matter_to_a_gradient():
    function, x = through_svd(lambda s: np.maximum(s - 1, 0)), np.outer(TALL[:, 0], TALL[0]) * 9
    assert_allclose(slopes(function)(x)[0], difference(function, x), 1e-6)


def test_the_gradient_of_an_arbitrary_basis_is_nan():
    assert np.isnan(lg.grad(lambda x: weighed(svd(x)[0]))(TALL)).any()


def test_the_logarithm_of_a_zero_determinant_has_no_slope():
    assert np.isnan(slopes(lambda x: slogdet(x)[1])(RANK_ONE)).all()
