import numpy as np
import pytest
from sklearn.metrics import accuracy_score

import lumigrad as lg
from lumigrad import losses

RNG = np.random.default_rng(0)
LOGITS, LABELS, WEIGHTS = RNG.normal(size=(40, 3)), RNG.integers(3, size=40), RNG.random(40)
ONE, BINARY = LOGITS[:, 0], LABELS > 0
OF_CLASSES, OF_TWO = accuracy_score(LABELS, LOGITS.argmax(1)), accuracy_score(BINARY, ONE > 0)
CASES = {
    "labels": (LOGITS, LABELS, {}, OF_CLASSES),
    "one-hot": (LOGITS, np.eye(3)[LABELS], {}, OF_CLASSES),
    "axis": (LOGITS.T[None], LABELS[None], dict(axis=1), OF_CLASSES),
    "sum": (LOGITS, LABELS, dict(reduction="sum"), 40 * OF_CLASSES),
    "weights": (
        LOGITS,
        LABELS,
        dict(sample_weight=WEIGHTS),
        accuracy_score(LABELS, LOGITS.argmax(1), sample_weight=WEIGHTS),
    ),
    "ignored": (
        LOGITS,
        np.where(BINARY, LABELS, -100),
        dict(ignore_index=-100),
        accuracy_score(LABELS[BINARY], LOGITS[BINARY].argmax(1)),
    ),
    "one logit": (ONE, BINARY, {}, OF_TWO),
    "a column of logits": (ONE[:, None], BINARY.astype(float), {}, OF_TWO),
    "two columns": (ONE[:, None], BINARY[:, None].astype(int), {}, OF_TWO),
    "nan": (LOGITS * np.nan, 0 * LABELS, {}, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_accuracy_matches_scikit_learn(name):
    pred, target, options, expected = CASES[name]

    def score(pred, target):
        return losses.accuracy(pred, target, **options)

    assert score(pred, target) == pytest.approx(expected)
    assert lg.jit(score, strict=True)(pred, target) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("pred", "target", "message"),
    [
        (LOGITS, LABELS[:, None], r"expected labels of shape \(40,\)"),
        (LOGITS, LABELS + 1, "label 3 is out of range"),
        (LOGITS, LABELS + 0.5, "integer labels"),
        (ONE, 2 * BINARY - 1, "from 0 to 1"),
    ],
)
def test_targets_that_do_not_fit_are_named(pred, target, message):
    with pytest.raises(lg.LumigradError, match=message):
        losses.accuracy(pred, target)
