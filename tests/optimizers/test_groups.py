"""Parameter groups, against PyTorch's."""

from dataclasses import dataclass

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import optim

SHAPES = {"a.weight": (3, 2), "a.bias": (3,), "b.weight": (2, 3), "b.bias": (2,), "gain": ()}


def tree_of(flat):
    nested = {}
    for path, value in flat.items():
        group, _, name = path.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    return nested


def drawn(seed):
    rng = np.random.default_rng(seed)
    return {path: rng.normal(size=shape) for path, shape in SHAPES.items()}


def run(optimizer, form=lg.ComponentArray, compiled=False, steps=6):
    def advance(params, state, grads, step):
        updates, state = optimizer.update(grads, state, params, step)
        return lg.tree.map(np.add, params, updates), state

    advance = lg.jit(advance, strict=True) if compiled else advance
    params = form(tree_of(drawn(0)))
    state = optimizer.init(params)
    for step in range(steps):
        params, state = advance(params, state, form(tree_of(drawn(step + 1))), step)
    return lg.ComponentArray(params)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("form", [lg.ComponentArray, dict])
def test_groups_match_pytorch(form, compiled):
    import torch

    rules = {
        "*.bias": optim.AdamW(0.1, weight_decay=0),
        "a": optim.chain(optim.ClipNorm(0.5), optim.SGD(optim.StepDecay(0.2, 2, 0.5), 0.9)),
        "*": optim.AdamW(0.03, weight_decay=0.4),
    }
    ours = run(optim.chain(optim.ClipNorm(3.0), optim.groups(rules)), form, compiled)
    theirs = {path: torch.tensor(value, requires_grad=True) for path, value in drawn(0).items()}
    adam = torch.optim.AdamW(
        [
            {"params": [theirs["a.bias"], theirs["b.bias"]], "lr": 0.1, "weight_decay": 0},
            {"params": [theirs["b.weight"], theirs["gain"]], "lr": 0.03, "weight_decay": 0.4},
        ]
    )
    sgd = torch.optim.SGD([theirs["a.weight"]], 0.2, 0.9)
    schedule = torch.optim.lr_scheduler.StepLR(sgd, 2, 0.5)
    for step in range(6):
        for path, value in drawn(step + 1).items():
            theirs[path].grad = torch.tensor(value)
        torch.nn.utils.clip_grad_norm_(theirs.values(), 3.0)
        torch.nn.utils.clip_grad_norm_(theirs["a.weight"], 0.5)
        adam.step(), sgd.step(), schedule.step()
    for path, value in theirs.items():
        np.testing.assert_allclose(ours[path], value.detach(), rtol=1e-10)


@dataclass(frozen=True)
class Momentum(optim.Optimizer):
    """Arithmetic on one vector, as the manual writes a rule."""

    lr: float = 0.1

    def init(self, params):
        return np.zeros_like(params)

    def update(self, grads, opt_state, params, step):
        assert grads.a.keys() == grads.b.keys() == ["weight"] and "gain" not in grads
        velocity = 0.9 * opt_state + grads
        return -self.lr * velocity, velocity


@pytest.mark.parametrize("compiled", [False, True])
def test_a_users_rule_gets_a_component_array_of_its_own_entries(compiled):
    ours = run(optim.groups({"*.weight": Momentum(), "*": optim.Adam()}), compiled=compiled)
    expected = run(optim.groups({"*.weight": optim.SGD(0.1, 0.9), "*": optim.Adam()}))
    np.testing.assert_allclose(ours, expected, rtol=1e-12)


@pytest.mark.parametrize("form", [lg.ComponentArray, dict])
def test_groups_nest(form):
    first, second, third = optim.Adam(0.1), optim.SGD(0.2), optim.Lion(0.3)
    nested = optim.groups({"a": optim.groups({"*.bias": first, "*": second}), "*": third})
    flat = optim.groups({"a.bias": first, "a": second, "*": third})
    np.testing.assert_array_equal(run(nested, form), run(flat, form))


def test_groups_of_links_decay_before_and_after_the_step():
    decays = optim.groups({"*.weight": optim.WeightDecay(0.1), "*": optim.SignDecay(0.2)})
    start, grads = (lg.ComponentArray(tree_of(drawn(seed))) for seed in (0, 1))
    decay = 0.2 * np.sign(start)
    decay.a.weight, decay.b.weight = 0.1 * start.a.weight, 0.1 * start.b.weight
    before, after = optim.chain(decays, optim.SGD(0.5)), optim.chain(optim.SGD(0.5), decays)
    np.testing.assert_allclose(run(before, steps=1), start - 0.5 * (grads + decay))
    np.testing.assert_allclose(run(after, steps=1), start - 0.5 * grads - decay)


def test_a_tied_entry_is_updated_once_by_the_first_pattern_that_fits_any_of_its_names():
    params = lg.ComponentArray(first=np.ones(2), other=np.ones(1), second=np.ones(2))
    params = params.tie("first", "second")
    inner = optim.groups({"second": optim.SGD(1.0), "*": optim.SGD(0.25)})
    for optimizer in (inner, optim.groups({"*": inner})):
        updates, _ = optimizer.update(params, optimizer.init(params), params, 0)
        assert updates.axes is params.axes
        assert updates.data.tolist() == [-1, -1, -0.25]


def test_groups_run_on_a_stack_of_parameters():
    optimizer = optim.groups({"*.bias": optim.Adam(0.1), "*": optim.SGD(0.5)})
    members = [lg.ComponentArray(tree_of(drawn(seed))) for seed in range(3)]

    def first_update(params):
        return optimizer.update(params, optimizer.init(params), params, 0)[0]

    expected = [first_update(member).data for member in members]
    np.testing.assert_allclose(first_update(lg.tree.stack(members)).data, expected)
    np.testing.assert_allclose(lg.vmap(first_update)(lg.tree.stack(members)).data, expected)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"*.bais": optim.Adam(), "*": optim.Adam()}, r"'\*\.bais' matches none.*'a\.weight'"),
        ({"*.bias": optim.Adam()}, r"no pattern matches 'a\.weight', 'b\.weight', 'gain'"),
        ({"*": optim.Adam(), "gain": optim.Adam()}, "'gain' gets no entry.*narrow patterns first"),
        ({"*": optim.Adam}, "instance of optim.Optimizer"),
        ({}, "dict from patterns to optimisers"),
        ([optim.Adam()], "dict from patterns to optimisers"),
    ],
)
def test_mistaken_groups_are_named(rules, message):
    with pytest.raises(lg.LumigradError, match=message):
        run(optim.groups(rules))
