"""losses.ctc against PyTorch's, whose batch axis is the second."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import lumigrad as lg
from lumigrad import losses, nn, ops
from tests.ops.helpers import Case, both_dtypes, compare

LOGITS = np.random.default_rng(0).normal(size=(4, 7, 5))
TARGETS = np.array([[1, 1, 2], [3, 2, 3], [2, 1, 1], [1, 3, 3]])
DURATIONS, COUNTS = np.array([7, 3, 5, 4]), np.array([3, 3, 0, 2])


def case(targets=TARGETS, durations=DURATIONS, counts=COUNTS, **options):
    def theirs(scores, *others):
        return torch.nn.functional.ctc_loss(scores.transpose(0, 1), *others, **options)

    arguments = [ops.log_softmax(LOGITS), targets, durations, counts]
    return Case(lambda *given: losses.ctc(*given, **options), theirs, arguments, options)


@both_dtypes
def test_against_pytorch(dtype):
    flat = np.concatenate([row[:count] for row, count in zip(TARGETS, COUNTS, strict=True)])
    cases = [
        case(),
        case(flat, reduction="none", blank=4),
        case(durations=np.array([3, 2, 1, 4]), zero_infinity=True, reduction="sum"),
        case(flat, durations=np.array([4, 3, 0, 2]), reduction="none"),
    ]
    compare(cases, dtype, compiled=2)


def test_padding_and_unweighted_rows_may_hold_anything():
    expected = lg.value_and_grad(losses.ctc)(LOGITS[:3], TARGETS[:3], DURATIONS[:3], COUNTS[:3])
    logits, targets = nn.Padded(LOGITS.copy(), DURATIONS), nn.Padded(TARGETS.copy(), COUNTS)
    logits.values[~logits.mask], targets.values[~targets.mask] = np.nan, -100
    logits.values[3], targets.values[3] = np.nan, 99
    loss, slope = lg.value_and_grad(
        lambda x: losses.ctc(nn.Padded(x, DURATIONS), targets, sample_weight=[1, 1, 1, 0])
    )(logits.values)
    assert_allclose(loss, expected[0])
    assert_allclose(slope, np.pad(expected[1], [(0, 1), (0, 0), (0, 0)]))


def test_edges():
    assert losses.ctc(LOGITS[:1, :3], TARGETS[:1]) == np.inf
    blanks = -ops.log_softmax(LOGITS)[..., 0].sum(axis=1)
    assert_allclose(losses.ctc(LOGITS, TARGETS[:, :0], reduction="none"), blanks)
    rows = lg.vmap(lambda x, y: losses.ctc(x[None], y[None], reduction="sum"))(LOGITS, TARGETS)
    assert_allclose(rows, losses.ctc(LOGITS, TARGETS, reduction="none"))


def test_bad_labels_and_lengths_raise_on_a_replay_too():
    compiled = lg.jit(losses.ctc, strict=True)
    compiled(LOGITS, TARGETS, DURATIONS, COUNTS)
    for arguments, text in [
        ((TARGETS - 1, DURATIONS, COUNTS), "without blank=0, got 0"),
        ((TARGETS + 2, DURATIONS, COUNTS), "from 0 to 4.*got 5"),
        ((TARGETS, DURATIONS + 1, COUNTS), "input_lengths must be from 0 to the padded length, 7"),
        ((TARGETS, DURATIONS, COUNTS + 1), "target_lengths must be"),
    ]:
        for call in (losses.ctc, compiled):
            with pytest.raises(ValueError, match=text):
                call(LOGITS, *arguments)
    with pytest.raises(ValueError, match="batch first"):
        losses.ctc(LOGITS.swapaxes(0, 1), TARGETS, DURATIONS, COUNTS)
    with pytest.raises(ValueError, match="add up to 8, but the targets hold 12"):
        losses.ctc(LOGITS, TARGETS.ravel(), DURATIONS, COUNTS)
