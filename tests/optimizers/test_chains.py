import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lumigrad import optim
from tests.optimizers.helpers import gradients, start, trajectory


@pytest.mark.parametrize(
    "accumulating",
    [
        lambda *links: optim.Accumulate(3, optim.chain(*links)),
        lambda *links: optim.chain(optim.Accumulate(3), *links),
        lambda *links: optim.chain(optim.chain(optim.Accumulate(3)), optim.chain(*links)),
    ],
)
def test_accumulation_is_a_step_on_the_mean_and_nothing_in_between(accumulating):
    links = optim.ClipNorm(1.0), optim.AdamW(optim.StepDecay(0.1, 2), weight_decay=0.5)
    rows = gradients(15)
    ours = trajectory(accumulating(*links), rows)
    expected = trajectory(optim.chain(*links), rows.reshape(5, 3, -1).mean(axis=1))
    assert_allclose(ours[2::3], expected, atol=1e-14)
    held = [start().data, *ours[2:-1:3]]
    assert_array_equal(ours[0::3], held)
    assert_array_equal(ours[1::3], held)


def test_weight_decay_shrinks_parameters_on_either_side_of_the_optimiser():
    rows, decay, descent = np.zeros((1, 7)), optim.WeightDecay(0.2), optim.SGD(0.5)
    assert_allclose(trajectory(optim.chain(decay, descent), rows)[0], 0.9 * start().data)
    assert_allclose(trajectory(optim.chain(descent, decay), rows)[0], 0.8 * start().data)


def test_clipping_survives_gradients_whose_squares_overflow():
    grads = {"a": np.float32([3e30]), "b": np.float32([4e30])}
    clipped, _ = optim.ClipNorm(1.0).update(grads, (), grads, 0)
    assert_allclose([clipped["a"], clipped["b"]], [[0.6], [0.8]], rtol=1e-6)
    assert clipped["a"].dtype == np.float32
