"""Samples with no weight, and labels or logits that make no sense for a loss."""

import warnings
from functools import partial

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import losses
from tests.ops.helpers import both_backends

# The losses share their random predictions, which are not log-probabilities.
pytestmark = pytest.mark.filterwarnings("ignore:kl_divergence. predictions")

_rng = np.random.default_rng(0)
PRED, TARGET = _rng.uniform(0.1, 0.9, (2, 4, 3))
WEIGHTS = np.array([1, 0, 2, 0.5])
KEPT = WEIGHTS != 0
bce = losses.binary_cross_entropy_with_logits
LOSSES = {
    name: getattr(losses, name) for name in losses.__all__ if name not in ("accuracy", "ctc")
} | {
    "gaussian_nll": lambda pred, target, **options: losses.gaussian_nll(
        pred, target, np.abs(target), **options
    ),
    "poisson of a rate": partial(losses.poisson, log_input=False, full=True),
    "batchmean": partial(losses.kl_divergence, reduction="batchmean"),
}


@both_backends
@pytest.mark.parametrize("name", LOSSES)
def test_a_sample_with_no_weight_is_as_good_as_absent(name, run):
    def loss(pred, target, weights):
        return LOSSES[name](pred, target, sample_weight=weights)

    expected, slope = lg.value_and_grad(loss)(PRED[KEPT], TARGET[KEPT], WEIGHTS[KEPT])
    both = run(lg.value_and_grad(loss))
    for side in (0, 1):
        for filler in (np.nan, np.inf, -np.inf, -999.0, 1e300):
            operands = [PRED.copy(), TARGET.copy()]
            operands[side][~KEPT] = filler
            value, gradient = both(*operands, WEIGHTS)
            np.testing.assert_allclose(value, expected, rtol=1e-12)
            np.testing.assert_allclose(gradient[KEPT], slope, rtol=1e-12)
            assert not gradient[~KEPT].any()


@pytest.mark.parametrize("device", ["cpu", "torch:cpu", "xla"])
def test_missing_targets_on_every_executor(device):
    def loss(pred, target, weights):
        return losses.mse(pred, target, sample_weight=weights)

    operands = lg.device(device)(tuple(np.array([[1, 1], [0, np.nan], [1, 0]], np.float32)))
    value, gradient = lg.cpu_device()(lg.jit(lg.value_and_grad(loss), strict=True)(*operands))
    assert (value, gradient.tolist()) == (1, [2, 0])


@both_backends
@pytest.mark.parametrize("loss", [losses.cross_entropy, losses.focal])
def test_padding_with_no_weight_may_have_any_label(loss, run):
    logits, labels = np.where(KEPT[:, None], PRED, np.nan), np.array([0, -1, 2, 1])
    value, gradient = run(lg.value_and_grad(partial(loss, sample_weight=WEIGHTS)))(logits, labels)
    assert value == pytest.approx(loss(PRED[KEPT], labels[KEPT], sample_weight=WEIGHTS[KEPT]))
    assert np.isfinite(gradient).all()


def test_an_elements_weight_of_zero_hides_it_too():
    gradient = lg.grad(partial(bce, weight=[1, 0], reduction="sum"))(np.zeros(2), [1, np.nan])
    assert gradient.tolist() == [-0.5, 0]


def test_a_weight_of_zero_still_has_its_derivative():
    def total(weights):
        return losses.mse([1.0, 3.0, 1.0], [0, 0, np.nan], sample_weight=weights, reduction="sum")

    assert lg.grad(total)(np.zeros(3)).tolist() == [1, 9, 0]


@both_backends
@pytest.mark.parametrize(
    ("loss", "bad"),
    [
        (bce, -1),
        (bce, 255),
        (losses.binary_focal, -1),
        (losses.contrastive, -1),
        (losses.dice, 255),
        (losses.hinge, 2),
        (losses.squared_hinge, 2),
    ],
)
def test_labels_out_of_range_raise_and_the_advice_works(loss, bad, run):
    f, labels = run(loss), np.array([1, bad, 1])
    expected = f(PRED[0], np.array([1, 0, 1]))
    with pytest.raises(lg.LumigradError, match=f"{loss.__name__}: targets .* got {bad}"):
        f(PRED[0], labels)
    assert f(PRED[0], labels == 1) == pytest.approx(expected)
    assert np.isfinite(f(PRED[0], np.array([1 + 1e-6, -1e-6, 0.5])))


@both_backends
@pytest.mark.parametrize(
    ("loss", "odd", "formula"),
    [
        (bce, 1.05, lambda x, y: np.logaddexp(0, x) - x * y),
        (bce, -0.2, lambda x, y: np.logaddexp(0, x) - x * y),
        (losses.poisson, -3, lambda x, y: np.exp(x) - x * y),
    ],
)
def test_targets_that_overshoot_warn_and_are_used(loss, odd, formula, run):
    f, targets = run(loss), np.array([1.0, odd, 0])
    f(PRED[0], np.ones(3))
    with pytest.warns(UserWarning, match="some lie outside"):
        assert f(PRED[0], targets) == pytest.approx(np.mean(formula(PRED[0], targets)))


def test_dice_refuses_logits():
    with pytest.raises(ValueError, match=r"ops\.sigmoid"):
        losses.dice(np.array([-2.0, 3.0]), [0, 1])
    assert 0 < losses.dice(lg.ops.sigmoid(np.array([-2.0, 3.0])), [0, 1]) < 0.1


@both_backends
@pytest.mark.parametrize("loss", [losses.cross_entropy, losses.focal])
@pytest.mark.parametrize("target", [np.zeros(4, int), KEPT[:, None] * 1.0])
def test_one_logit_warns(loss, target, run):
    with pytest.warns(UserWarning, match="one class.*binary_cross_entropy_with_logits") as caught:
        run(lambda logits: loss(logits, target))(PRED[:, :1])
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("loss", [losses.cross_entropy, losses.focal])
def test_one_hot_targets_of_plus_and_minus_one(loss):
    logits, target = np.zeros((2, 2)), np.array([[0.0, 1.0], [1.0, -1.0]])
    with pytest.warns(UserWarning, match="probabilities of 0 or more"):
        loss(logits, target)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert loss(logits, target, sample_weight=[1, 0]) == loss(logits[:1], target[:1])


def test_probabilities_where_kl_divergence_takes_their_logarithms():
    with pytest.warns(UserWarning, match="log_softmax"):
        losses.kl_divergence([[0.3, 0.7]], [[0.3, 0.7]])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert losses.kl_divergence(lg.ops.log_softmax(np.zeros((1, 2))), [[0.5, 0.5]]) == 0
