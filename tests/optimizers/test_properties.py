"""What must hold for every optimiser."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lumigrad as lg
from lumigrad import optim
from lumigrad._core import trees
from lumigrad.optim._elementwise import BLOCK
from lumigrad.optim._hyperparameters import hyperparameters, with_hyperparameters
from tests.optimizers.helpers import advance, gradients, start, trajectory


@dataclass(frozen=True)
class Signum(optim.Optimizer):
    lr: float
    momentum: float = 0

    def init(self, params):
        return np.zeros_like(params)

    def update(self, grads, opt_state, params, step):
        mean = self.momentum * opt_state + grads
        return -self.lr * np.sign(mean), mean


BUILT_IN = [
    optim.SGD(0.05),
    optim.SGD(0.05, 0.5, nesterov=True),
    optim.Adam(0.05),
    optim.Adam(optim.Warmup(optim.CosineDecay(0.1, 200), 5), amsgrad=True),
    optim.AdamW(0.05),
    optim.NAdam(0.05),
    optim.RAdam(0.2),
    optim.Adamax(0.1),
    optim.AdaBelief(0.05),
    optim.Adagrad(0.5),
    optim.Adadelta(eps=1e-2),
    optim.RMSprop(0.02, momentum=0.3, centered=True),
    optim.Rprop(),
    optim.Lion(0.02),
    optim.chain(optim.ClipNorm(1.0), optim.ClipValue(0.5), optim.WeightDecay(1e-3), optim.SGD(0.1)),
    optim.Accumulate(2, optim.Adam(0.1)),
    optim.OAdam(0.05),
    optim.chain(optim.SignDecay(1e-3), optim.Adam(0.05)),
]
# These treat a matrix as a whole, so its shape matters to them.
BY_MATRIX = [optim.Muon(0.05, weight_decay=0.0), optim.SOAP(0.05)]
built_in = pytest.mark.parametrize("optimizer", BUILT_IN, ids=lambda o: type(o).__name__)
every = pytest.mark.parametrize(
    "optimizer", [*BUILT_IN, *BY_MATRIX, Signum(0.02)], ids=lambda o: type(o).__name__
)


def types(tree):
    leaves, structure = trees.flatten(tree)
    return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]


def test_the_table_has_every_optimiser():
    classes = {name for name in optim.__all__ if hasattr(getattr(optim, name), "update")}
    listed = {
        type(link).__name__ for o in BUILT_IN + BY_MATRIX for link in getattr(o, "links", [o])
    }
    assert listed == classes - {"Optimizer"}


@every
def test_it_descends_a_bowl(optimizer):
    params = start()
    state = optimizer.init(params)
    for step in range(150):
        params, state = advance(optimizer, params, state, 2 * (params - 0.5), step)
    assert np.sum((params - 0.5) ** 2) < 0.05 * np.sum((start() - 0.5) ** 2)


@every
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_keeps_types_and_changes_no_argument(optimizer, dtype):
    params = start(dtype)
    arguments = params.with_data(gradients(1, dtype)[0]), optimizer.init(params), params
    before = copy.deepcopy(arguments)
    updates, state = optimizer.update(*arguments, np.int64(3))
    assert types(updates) == types(params)
    assert types(state) == types(arguments[1])
    trees.map_leaves(assert_array_equal, arguments, before)


@every
def test_traced_hyperparameters_give_the_same_steps_from_one_recording(optimizer):
    @lg.jit
    def step_with(values, *arguments):
        return advance(with_hyperparameters(optimizer, values), *arguments)

    values, rows = list(hyperparameters(optimizer).values()), gradients(12, np.float32)
    compiled = trajectory(optimizer, rows, lambda _, *arguments: step_with(values, *arguments))
    assert compiled.dtype == np.float32
    assert_allclose(compiled, trajectory(optimizer, rows), atol=2e-6)
    assert step_with.recordings == 1


@every
def test_it_can_be_pickled_and_hashed(optimizer):
    restored = pickle.loads(pickle.dumps(optimizer))
    assert restored == optimizer
    assert hash(restored) == hash(optimizer)


@every
def test_a_zero_gradient_at_zero_stays_there(optimizer):
    params = np.zeros(3, np.float32)
    state = optimizer.init(params)
    for step in range(8):
        params, state = advance(optimizer, params, state, np.zeros_like(params), step)
    assert_array_equal(params, 0)


@built_in
def test_any_tree_moves_like_its_flat_vector(optimizer):
    def as_tree(flat):
        return {"weight": [flat[:6].reshape(2, 3)], "none": None, "bias": float(flat[6])}

    rows, params = gradients(8), as_tree(start().data)
    state = optimizer.init(params)
    for step, row in enumerate(rows):
        updates, state = optimizer.update(as_tree(row), state, params, step)
        params = trees.map_leaves(np.add, params, updates)
    expected = as_tree(trajectory(optimizer, rows)[-1])
    trees.map_leaves(lambda a, b: assert_allclose(a, b, atol=1e-13), params, expected)


@built_in
def test_large_arrays_get_the_updates_of_their_parts(optimizer):
    params, grads = np.random.default_rng(0).normal(size=(2, 3, BLOCK // 2 + 1)) * 1e-3
    whole, _ = optimizer.update(grads, optimizer.init(params), params, 1)
    parts, _ = optimizer.update(list(grads), optimizer.init(list(params)), list(params), 1)
    assert_array_equal(whole, parts)


@built_in
def test_state_never_decays_into_subnormals(optimizer):
    params = np.zeros(40, np.float32)
    grads, state = np.logspace(-38, -18, 40, dtype=np.float32), optimizer.init(params)
    for step in range(6):
        _, state = optimizer.update(grads if step < 2 else 0 * grads, state, params, step)
        for leaf in trees.leaves(state):
            assert not np.any((leaf != 0) & (np.abs(leaf) < np.finfo(np.float32).tiny))


@pytest.mark.parametrize(
    ("make", "kind", "words"),
    [
        (lambda: optim.SGD(-0.1), ValueError, "SGD: lr must be"),
        (lambda: optim.Adam(np.nan), ValueError, "Adam: lr must be"),
        (lambda: optim.Adam(start()), TypeError, "Adam: lr must be"),
        (lambda: optim.Adam(betas=(0.9, 1)), ValueError, r"betas\[1\]"),
        (lambda: optim.Adam(betas=0.9), TypeError, "betas must be a pair"),
        (lambda: optim.Rprop(step_sizes=(2, 1)), ValueError, "step_sizes"),
        (lambda: optim.ClipNorm(0), ValueError, "max_norm"),
        (lambda: optim.chain(), ValueError, "at least one"),
        (lambda: optim.chain(optim.Adam), TypeError, "an instance"),
        (lambda: optim.Accumulate(0), ValueError, "every"),
        (lambda: optim.Accumulate(2).init(start()), ValueError, "no optimiser follows"),
        (lambda: optim.CosineDecay(0.1, 2.5), TypeError, "steps"),
        (lambda: optim.Adam().init(np.arange(3)), TypeError, "int64"),
        (lambda: optim.Adam().update(start(), (), start(), 0), TypeError, r"init\(params\)"),
        (lambda: optim.SGD().update(start(), (), start(), 0), TypeError, r"init\(params\)"),
        (lambda: optim.NAdam().update(start(), (), start(), 0), TypeError, r"init\(params\)"),
        (lambda: optim.WeightDecay(1).update(np.ones(1), (), np.ones(3), 0), ValueError, r"\(1,\)"),
        (lambda: trajectory(optim.SGD(lambda step: None), gradients(1)), TypeError, "one number"),
    ],
)
def test_bad_arguments_are_named(make, kind, words):
    with pytest.raises(kind, match=words) as caught:
        make()
    assert isinstance(caught.value, lg.LumigradError)


def test_a_numpy_learning_rate_does_not_widen_float32():
    assert trajectory(optim.Adam(np.float64(0.1)), gradients(2, np.float32)).dtype == np.float32
