from dataclasses import dataclass

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import lumigrad as lg
from lumigrad import optim
from lumigrad.optim._hyperparameters import adjusted, hyperparameters, with_hyperparameters
from tests.optimizers.helpers import advance, gradients, start, torch_trajectory, trajectory


def adjusting(optimizer, changes_by_step):
    """A compiled `advance` that makes changes before some steps, and the function under it."""
    current = [optimizer]

    @lg.jit
    def step_with(values, *arguments):
        return advance(with_hyperparameters(optimizer, values), *arguments)

    def step(_, *arguments):
        current[0] = adjusted(current[0], changes_by_step.get(arguments[-1], {}))
        return step_with(list(hyperparameters(current[0]).values()), *arguments)

    return step, step_with


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("SGD", {3: dict(momentum=0.9, dampening=0.2), 6: dict(momentum=0), 8: dict(momentum=0.5)}),
        ("SGD", {3: dict(weight_decay=0.5), 6: dict(lr=0.01)}),
        ("Adam", {3: dict(weight_decay=0.5), 6: dict(betas=(0.5, 0.6), eps=0.1)}),
        ("AdamW", {3: dict(weight_decay=0), 6: dict(lr=1, weight_decay=0.1)}),
    ],
)
def test_changes_match_pytorch_without_a_new_recording(name, changes):
    def change(step, optimizer, weight):
        optimizer.param_groups[0].update(changes.get(step, {}))

    rows = gradients(12)
    optimizer = optim.chain(optim.ClipValue(100), getattr(optim, name)(lr=0.1))
    step, compiled = adjusting(optimizer, changes)
    theirs = torch_trajectory(
        lambda weights: getattr(torch.optim, name)(weights, 0.1), rows, change
    )
    assert_allclose(trajectory(optimizer, rows, step), theirs, atol=1e-12)
    assert compiled.recordings == 1


def test_a_number_takes_the_place_of_a_schedule_without_a_new_recording():
    optimizer = optim.SGD(lambda step: 1 / (step + 1))
    step, compiled = adjusting(optimizer, {2: dict(lr=0.1), 3: dict(lr=0), 4: dict(lr=2)})
    visited = trajectory(optimizer, np.ones((5, 7)), step)
    assert_allclose(start().data[0] - visited[:, 0], np.cumsum([1, 0.5, 0.1, 0, 2]))
    assert compiled.recordings == 1


@dataclass(frozen=True)
class Own(optim.Optimizer):
    lr: float = 1
    memory: int = 3
    label: str = "own"
    strict: bool = False

    def __post_init__(self):
        object.__setattr__(self, "half", self.lr / 2)


def test_a_users_numbers_are_found_and_what_they_derive_follows():
    numbers = hyperparameters(adjusted(optim.Accumulate(2, Own()), {"lr": 5, "every": 4}))
    expected = {"every": 4, "optimizer.lr": 5.0, "optimizer.memory": 3, "optimizer.half": 2.5}
    assert numbers == expected
    assert list(map(type, numbers.values())) == list(map(type, expected.values()))


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        (dict(rate=0.1), ValueError, "no hyperparameter 'rate'.*'lr'"),
        (dict(amsgrad=True), ValueError, "no hyperparameter 'amsgrad'"),
        (dict(lr=-1), ValueError, "lr must be"),
        (dict(lr=np.nan), ValueError, "lr must be"),
        (dict(lr="fast"), TypeError, "lr must be"),
        (dict(betas=0.9), TypeError, "2 numbers"),
        (dict(betas=(0.9, 1.5)), ValueError, "betas"),
        (dict(memory=2.5), TypeError, "integer"),
    ],
)
def test_bad_changes_are_refused(changes, kind, words):
    with pytest.raises(kind, match=words) as caught:
        adjusted(optim.chain(Own(), optim.Adam()), changes)
    assert isinstance(caught.value, lg.LumigradError)


def test_a_traced_decay_of_zero_leaves_an_infinite_parameter_alone():
    optimizer, params = optim.Adam(), np.array([-np.inf])
    step, _ = adjusting(optimizer, {})
    assert step(None, params, optimizer.init(params), np.zeros(1), 0)[0] == -np.inf
