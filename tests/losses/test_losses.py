import itertools
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import lumigrad as lg
from lumigrad import losses, ops
from tests.ops.helpers import Case, both_backends, both_dtypes, compare, replayed

# The losses share their random predictions, which are not log-probabilities.
pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore:kl_divergence. predictions"),
]

_rng = np.random.default_rng(0)
REAL, OTHER = 2 * _rng.normal(size=(2, 6, 5))
POSITIVE, UNIT = _rng.uniform(0.1, 3, (6, 5)), _rng.uniform(0.05, 0.95, (6, 5))
BITS, LABELS = _rng.integers(2, size=(6, 5)), np.array([0, 4, 2, 2, 1, 3])
CLASS_WEIGHTS = np.array([0.5, 2, 1, 0.25, 3])
bce, torch_bce = losses.binary_cross_entropy_with_logits, F.binary_cross_entropy_with_logits


def twins(ours, theirs, **options):
    """Two functions that take the same options; PyTorch's gives one loss an element."""
    tensors = {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    return partial(ours, **options), partial(theirs, **{"reduction": "none"} | tensors)


def focal(logits, labels):
    surprise = F.cross_entropy(logits, labels, reduction="none")
    return (1 - torch.exp(-surprise)) ** 1.5 * surprise


def binary_focal(logits, target):
    miss = torch.where(target == 1, 1 - logits.sigmoid(), logits.sigmoid())
    balance = torch.where(target == 1, 0.25, 0.75)
    return balance * miss**2 * torch_bce(logits, target.double(), reduction="none")


TABLE = {
    "mse": (*twins(losses.mse, F.mse_loss), [REAL, OTHER]),
    "mae": (*twins(losses.mae, F.l1_loss), [REAL, OTHER]),
    "huber": (*twins(losses.huber, F.huber_loss, delta=1.5), [REAL, OTHER]),
    "msle": (losses.msle, lambda p, t: (p.log1p() - t.log1p()) ** 2, [POSITIVE, UNIT]),
    "poisson": (*twins(losses.poisson, F.poisson_nll_loss, full=True), [REAL, POSITIVE]),
    "rates": (*twins(losses.poisson, F.poisson_nll_loss, log_input=False), [UNIT, POSITIVE]),
    "gaussian": (
        *twins(losses.gaussian_nll, F.gaussian_nll_loss, full=True, eps=0.5),
        [REAL, OTHER, POSITIVE],
    ),
    "shared variance": (
        *twins(losses.gaussian_nll, F.gaussian_nll_loss),
        [REAL, OTHER, UNIT[:, 0]],
    ),
    "labels": (*twins(losses.cross_entropy, F.cross_entropy), [REAL, LABELS]),
    "probabilities": (
        *twins(losses.cross_entropy, F.cross_entropy, weight=CLASS_WEIGHTS, label_smoothing=0.2),
        [REAL, ops.softmax(OTHER)],
    ),
    "binary": (*twins(bce, torch_bce), [REAL, UNIT]),
    "weighted binary": (
        *twins(bce, torch_bce, weight=POSITIVE, pos_weight=CLASS_WEIGHTS),
        [REAL, UNIT],
    ),
    "kl": (*twins(losses.kl_divergence, F.kl_div), [REAL, UNIT]),
    "log kl": (*twins(losses.kl_divergence, F.kl_div, log_target=True), [REAL, np.log(UNIT)]),
    "focal": (partial(losses.focal, gamma=1.5), focal, [REAL, LABELS]),
    "binary focal": (partial(losses.binary_focal, alpha=0.25), binary_focal, [REAL, BITS]),
    "hinge": (losses.hinge, lambda p, t: F.relu(1 - p * t), [REAL, 2 * BITS - 1]),
    "squared hinge": (
        losses.squared_hinge,
        lambda p, t: F.relu(1 - p * (2 * t - 1)) ** 2,
        [REAL, BITS],
    ),
    "contrastive": (
        partial(losses.contrastive, margin=2),
        lambda d, t: torch.where(t == 1, d, F.relu(2 - d)) ** 2,
        [POSITIVE, BITS],
    ),
    "dice": (
        losses.dice,
        lambda p, t: 1 - (2 * (p * t).sum(1) + 1) / ((p + t).sum(1) + 1),
        [UNIT, BITS],
    ),
}


@both_dtypes
def test_every_loss_and_reduction_matches_pytorch(dtype):
    reductions = {"mean": torch.mean, "sum": torch.sum, "none": torch.clone}
    cases = [
        Case(
            partial(ours, reduction=reduction),
            lambda *given, theirs=theirs, reduce=reduce: reduce(theirs(*given)),
            arguments,
            (name, reduction),
        )
        for reduction, reduce in reductions.items()
        for name, (ours, theirs, arguments) in TABLE.items()
    ]
    compare(cases, dtype, compiled=len(TABLE))


@pytest.mark.parametrize("name", TABLE)
def test_a_sample_weight_counts_like_repeating_the_sample(name):
    loss, _, arguments = TABLE[name]
    if name == "weighted binary":
        loss = partial(loss, weight=CLASS_WEIGHTS)
    weights = np.array([2, 0, 1, 3, 1, 1])
    repeated = [a.repeat(weights, axis=0) for a in arguments]
    for reduction in ("mean", "sum"):
        weighted = loss(*arguments, sample_weight=weights, reduction=reduction)
        assert weighted == pytest.approx(loss(*repeated, reduction=reduction), rel=1e-12)


@pytest.mark.parametrize("name", TABLE)
def test_second_derivatives(name):
    loss, _, (pred, *rest) = TABLE[name]
    lg.testing.check_grads(lambda pred: loss(pred, *rest), (pred,))


@both_dtypes
def test_cross_entropy_options_match_pytorch(dtype):
    rng = np.random.default_rng(1)
    logits, labels = 3 * rng.normal(size=(3, 5, 4)), rng.integers(5, size=(3, 4))
    cases = []
    for reduction, ignored, smoothing, weight in itertools.product(
        ["mean", "sum", "none"], [-100, 2, None], [0.1, 0.0], [CLASS_WEIGHTS, None]
    ):
        options = {"reduction": reduction, "label_smoothing": smoothing, "weight": weight}
        options |= {} if ignored is None else {"ignore_index": ignored}
        ours, theirs = twins(losses.cross_entropy, F.cross_entropy, **options)
        given = [logits, np.where(labels == 1, ignored or 1, labels)]
        cases.append(Case(partial(ours, axis=1), theirs, given, options))
    cases.append(Case(losses.cross_entropy, F.cross_entropy, [REAL[0], np.array(3)]))
    batch_mean = twins(losses.kl_divergence, F.kl_div, reduction="batchmean")
    compare([*cases, Case(*batch_mean, [REAL, UNIT])], dtype)


@both_backends
@pytest.mark.parametrize(
    "loss", [losses.cross_entropy, losses.focal, partial(losses.focal, gamma=0.5)]
)
def test_masked_classes_and_certain_predictions_stay_finite(run, loss):
    logits = np.float32([[0, -np.inf, 0], [1e4, -1e4, -np.inf]])
    function = run(lg.value_and_grad(loss))
    value, gradient = replayed(function, logits, np.array([0, 0]))
    assert np.isfinite(value) and np.isfinite(gradient).all() and not gradient[:, 1].any()
    soft_value, soft_gradient = replayed(function, logits, np.float32([[1, 0, 0]] * 2))
    np.testing.assert_allclose([soft_value, *soft_gradient.flat], [value, *gradient.flat], 1e-6)
    assert function(logits, np.array([1, 0]))[0] == np.inf


@both_backends
def test_ignored_rows_may_hold_anything(run):
    function = run(lg.value_and_grad(partial(losses.cross_entropy, ignore_index=-1)))
    value, gradient = replayed(function, np.array([[0, 0], [np.nan, np.inf]]), np.array([1, -1]))
    np.testing.assert_allclose([value, *gradient.flat], [np.log(2), 0.5, -0.5, 0, 0])


@both_backends
def test_binary_cross_entropy_at_zero_and_at_extremes(run):
    function = run(lg.value_and_grad(partial(bce, reduction="sum")))
    logits = np.float32([0, 1e4, -1e4, np.inf, -np.inf, 200])
    value, gradient = replayed(function, logits, np.array([1, 1, 0, 1, 0, 0]))
    np.testing.assert_allclose([value, *gradient], [200 + np.log(2), -0.5, 0, 0, 0, 0, 1], 1e-6)
    assert lg.grad(lg.grad(bce))(0.0, 1.0) == pytest.approx(0.25)


def test_zero_probabilities_and_empty_masks():
    half = np.log(0.5)
    assert losses.kl_divergence([half, half, -np.inf], [1, 0, 0], reduction="sum") == -half
    assert losses.dice(np.zeros((2, 3)), np.zeros((2, 3)), smooth=0) == 0


@both_backends
def test_dtypes(run):
    pred = np.float32([1, 3])
    for target in (np.zeros(2, np.float32), 0.0, np.zeros(2, int), np.zeros(2, bool)):
        value, gradient = replayed(run(lg.value_and_grad(losses.mse)), pred, target)
        assert type(value) is np.float32 and value == 5
        np.testing.assert_array_equal(gradient, pred, strict=True)
    assert type(losses.mse(pred, np.zeros(2))) is np.float64
    assert losses.mae(np.uint8([1]), np.uint8([3])) == 2


@both_backends
@pytest.mark.parametrize("bad", [5, -1, -100, 2**32])
def test_a_label_out_of_range_raises(run, bad):
    function = run(lambda logits, labels: losses.cross_entropy(logits, labels, ignore_index=9))
    replayed(function, REAL, LABELS)
    with pytest.raises(IndexError, match=f"label {bad} is out of range for 5 classes") as caught:
        function(REAL, np.where(LABELS == 2, bad, LABELS))
    assert isinstance(caught.value, ValueError) and isinstance(caught.value, lg.LumigradError)
    assert getattr(function, "recordings", 1) == 1


@pytest.mark.parametrize("name", TABLE)
def test_unequal_shapes_never_broadcast(name):
    loss, _, (_, _, *rest) = TABLE[name]
    pred, target = (np.ones((3, 1)), np.ones(3))
    if name in ("labels", "probabilities", "focal"):
        pred, target = np.ones((3, 2)), np.ones((3, 1), int)
    with pytest.raises(ValueError, match=r"\(3, 1\)") as caught:
        loss(pred, target, *rest)
    assert str(pred.shape) in str(caught.value) and str(target.shape) in str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.mse(REAL, OTHER, reduction="average"), '"mean", "sum" or "none"'),
        (lambda: losses.mse(REAL, OTHER, sample_weight=np.ones(5)), "leading axes"),
        (lambda: losses.huber(REAL, OTHER, delta=0), "delta must be positive"),
        (lambda: losses.gaussian_nll(REAL, OTHER, -UNIT), "var must be zero or more"),
        (lambda: losses.gaussian_nll(REAL, OTHER, UNIT[0]), "expected var"),
        (lambda: losses.cross_entropy(REAL, LABELS * 1.0), "integer labels"),
        (lambda: losses.cross_entropy(REAL, LABELS, weight=np.ones(6)), "one number a class"),
        (lambda: losses.cross_entropy(REAL, LABELS, label_smoothing=2), "label_smoothing"),
        (lambda: losses.cross_entropy(REAL, UNIT, ignore_index=0), "needs labels"),
        (lambda: bce(REAL, UNIT, pos_weight=np.ones(6)), "does not broadcast"),
    ],
)
def test_bad_options(call, message):
    with pytest.raises(lg.LumigradError, match=message):
        call()
