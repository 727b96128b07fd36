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


PROBABILITIES = 1 / (1 + np.exp(-ONE))


@pytest.mark.parametrize("wrap", [lambda f: f, lg.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("shape", [(40,), (40, 1)])
def test_one_column_of_probabilities_is_right_or_warns(wrap, shape):
    score, column = wrap(losses.accuracy), PROBABILITIES.reshape(shape)
    assert score(ONE.reshape(shape), BINARY) == pytest.approx(OF_TWO)
    with pytest.warns(UserWarning, match="from_logits=False"):
        score(column, BINARY)
    assert score(column, BINARY, from_logits=False) == pytest.approx(OF_TWO)
    assert score(column, BINARY, from_logits=True) == pytest.approx(BINARY.mean())
    assert score(column.round(), BINARY) == pytest.approx(OF_TWO)
    with pytest.raises(lg.LumigradError, match="predictions run from 0 to 1"):
        score(ONE.reshape(shape), BINARY, from_logits=False)


def test_a_metric_of_probabilities_warns_in_training():
    model = lg.nn.Dense(3, 1, lg.ops.sigmoid)
    ts = lg.TrainState(model, *lg.setup(model), lg.optim.SGD(0.1))
    objective = lg.supervised(losses.mse, metrics={"accuracy": losses.accuracy})
    with pytest.warns(UserWarning, match="from_logits=False"):
        ts.fit(objective, (LOGITS, BINARY[:, None] * 1.0), epochs=3, batch_size=20)
