"""lg.tree."""

from collections import namedtuple

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import nn

Pair = namedtuple("Pair", "first second")


def test_map_keeps_the_structure_and_matches_dicts_by_key():
    tree = {"a": Pair(1, None), "b": [2, 3]}
    other = {"b": [20, 30], "a": Pair(10, None)}
    assert lg.tree.map(lambda x, y: x + y, tree, other) == {"a": Pair(11, None), "b": [22, 33]}
    assert lg.tree.leaves(tree) == [1, 2, 3]


def test_unstack_undoes_stack():
    members = [{"w": np.full((2, 3), k), "b": float(k), "name": "tanh"} for k in range(4)]
    stacked = lg.tree.stack(iter(members))
    assert (stacked["w"].shape, stacked["b"].shape, stacked["name"]) == ((4, 2, 3), (4,), "tanh")
    np.testing.assert_equal(lg.tree.unstack(stacked), members)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_ensemble_of_component_arrays_goes_through_vmap(compiled):
    model, x = nn.Chain(nn.Dense(3, 4, np.tanh), nn.Dense(4, 1)), np.ones((5, 3), np.float32)
    members = [lg.ComponentArray(net=lg.setup(model, rng=k)[0], gain=k + 1.0) for k in range(3)]
    state = lg.setup(model, rng=0)[1]
    gradient = lg.grad(lambda p: p.gain * np.sum(model(x, p.net, state)[0] ** 2))

    def gradients(members):
        return lg.tree.unstack(lg.vmap(gradient)(lg.tree.stack(members)))

    assert lg.tree.stack(members).gain.tolist() == [1, 2, 3]
    found = (lg.jit(gradients, strict=True) if compiled else gradients)(members)
    for member, slope in zip(members, found, strict=True):
        assert slope.axes is member.axes
        np.testing.assert_allclose(slope.data, gradient(member).data, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lg.tree.stack([]), "at least one"),
        (lambda: lg.tree.stack([{"w": np.ones(2)}, {"w": np.ones(3)}]), "'w'.*one shape"),
        (lambda: lg.tree.stack([{"w": 1}, {"v": 1}]), "structure"),
        (lambda: lg.tree.stack([["a"], ["b"]]), "not numeric"),
        (lambda: lg.tree.stack([lg.ComponentArray(a=1.0), lg.ComponentArray(b=1.0)]), "structure"),
        (lambda: lg.tree.unstack([np.ones(2), np.ones(3)]), "0: 2, 1: 3"),
        (lambda: lg.tree.unstack(lg.ComponentArray(a=np.ones(2))), "not stacked"),
        (lambda: lg.tree.unstack({}), "none"),
        (lambda: lg.tree.map([1], abs), "function comes first"),
    ],
)
def test_trees_that_do_not_fit_are_refused(call, message):
    with pytest.raises(lg.LumigradError, match=message):
        call()
