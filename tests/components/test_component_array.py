import copy
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize

import lumigrad as lg
from lumigrad import ComponentArray


@pytest.fixture
def p():
    net = {"weight": np.arange(6, dtype=np.float32).reshape(2, 3), "bias": [6, 7], "relu": {}}
    return ComponentArray(net=net, nu=8, blocks=[np.array([9, 10]), {"gain": 11.0}])


@pytest.fixture
def tied():
    return ComponentArray(a={"w": [1, 2], "b": 3}, c=4, d={"w": [5, 6], "b": 7}).tie("a.w", "d.w")


def test_entries_lie_in_order_and_are_views(p):
    assert_array_equal(p.data, np.arange(12, dtype=np.float32), strict=True)
    assert (len(p), list(p), p.keys()) == (12, list(range(12)), ["net", "nu", "blocks"])
    for view in (p.net.weight, p["net"]["weight"], p["net.weight"]):
        assert view.shape == (2, 3) and np.shares_memory(view, p.data)
    assert (p.net.data.tolist(), len(p.net.relu), p.nu.shape) == (list(range(8)), 0, ())
    assert p.blocks[1].gain == p["blocks.1.gain"] == 11 and len(p.blocks) == 2
    assert "net.bias" in p and "bias" not in p and 8 not in p
    assert p.labels()[4:10] == [
        *("net.weight[1,1]", "net.weight[1,2]", "net.bias[0]", "net.bias[1]", "nu", "blocks.0[0]")
    ]


def test_assignment(p):
    buffer = p.data
    p.nu = -1
    p.net.weight[1] = 0
    p.net = {"bias": [1, 2]}
    p.blocks[0] = 5
    p["blocks.1.gain"] += 1
    p[0] = 9
    p.data *= 2
    p.net += 1
    assert p.data is buffer
    assert p.data.tolist() == [19, 3, 5, 1, 1, 1, 3, 5, -2, 10, 10, 24]


def test_a_bad_assignment_changes_nothing(p):
    with pytest.raises(lg.LumigradError, match=r"net\.bias"):
        p.net = {"weight": 0, "bias": [1, 2, 3]}
    with pytest.raises(AttributeError, match="layout is fixed"):
        p.mu = 1
    with pytest.raises(KeyError, match="weight, bias, relu"):
        p["net.wieght"]
    assert not hasattr(p, "mu") and p.data.tolist() == list(range(12))


def test_construction_copies_and_never_ties():
    source = np.asfortranarray([[1.0, 2.0], [3.0, 4.0]])
    p = ComponentArray({"a": source}, b=source)
    p.a[0, 0] = 9
    assert p.data.tolist() == [9, 2, 3, 4, 1, 2, 3, 4] and source[0, 0] == 1
    assert not np.shares_memory(ComponentArray(p).data, p.data)


def test_entries_may_have_the_names_of_members():
    p = ComponentArray(data=[1, 2], mean=3, shape=4)
    assert (p["data"].tolist(), p.data.size, p.mean, p["shape"], p.sum()) == ([1, 2], 4, 3, 4, 10)


@pytest.mark.parametrize(
    ("entries", "dtype"),
    [
        ({"a": 1, "b": np.arange(2), "c": np.float32(1)}, np.float64),
        ({"a": np.ones(1, np.float32), "b": np.float64(1), "c": [0.5], "d": np.arange(2)}, "f4"),
        ({"a": ComponentArray(), "b": np.ones(1, np.float32)}, np.float32),
        ({"a": np.array(1, np.float32)}, np.float32),
        ({}, np.float64),
    ],
)
def test_dtype(entries, dtype):
    assert ComponentArray(entries).dtype == dtype


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"a": np.ones(1, "f4"), "b": {"c": np.ones(1)}}, "'b.c' is float64"),
        ({"a.b": 1}, "no dot"),
        ({0: 1}, "string"),
        ({"a": {"b": "text"}}, "'a.b'"),
        (np.ones(2), "with_data"),
    ],
)
def test_bad_entries(entries, message):
    with pytest.raises(lg.LumigradError, match=message):
        ComponentArray(entries)


def test_elementwise_keeps_the_layout_and_the_rest_is_flat(p):
    for f in (
        lambda v: 2 * v + v,
        lambda v: np.ones(12, np.float32) - np.sqrt(v),
        lambda v: np.where(v > 3, v, 0),
        lambda v: np.clip(v, 1, 2),
        lambda v: v.astype(np.float64),
        np.zeros_like,
    ):
        assert f(p).axes == p.axes
        assert_array_equal(f(p).data, f(p.data), strict=True)
    for f in (np.sum, np.linalg.norm, np.cumsum, lambda v: v @ v, lambda v: np.stack([v, v])):
        assert type(f(p)) is type(f(p.data))
        assert_array_equal(f(p), f(p.data))
    assert np.asarray(p) is p.data and not np.shares_memory(np.array(p), p.data)
    other = ComponentArray(x=np.ones(12, np.float32))
    for f in (np.add, np.dot, lambda a, b: np.where(a > 0, a, b)):
        with pytest.raises(ValueError, match="different layouts"):
            f(p, other)


def test_with_data(p):
    vector = np.zeros(12)
    assert p.with_data(vector).data is vector
    with pytest.raises(ValueError, match=r"\(12,\)"):
        p.with_data(vector[1:])
    gradient = lg.grad(lambda v: p.with_data(v).nu * 3)(vector)
    assert_array_equal(gradient, 3 * np.eye(12)[8])


def test_a_tie_crosses_groups(tied):
    assert tied.data.tolist() == [1, 2, 3, 4, 7] and "tied to a.w" in repr(tied)
    assert tied.d.data.tolist() == [1, 2, 7]
    tied.d.w[0] = 10
    tied.d *= 2
    assert tied.data.tolist() == [20, 4, 3, 4, 14]
    assert tied.axes.ranges("d") == ((0, 2), (4, 5))
    assert tied.tie("d", "a").data.tolist() == [20, 4, 4, 14]
    with pytest.raises(ValueError, match="equal shapes"):
        tied.tie("a.w", "c")


def test_copies_keep_ties(tied):
    plain = json.loads(json.dumps(tied.axes.to_plain()))
    for twin in (
        tied.copy(),
        copy.copy(tied),
        copy.deepcopy(tied),
        pickle.loads(pickle.dumps(tied)),
        ComponentArray(outer=tied).outer,
        ComponentArray.from_data(tied.data.copy(), lg.Axes.from_plain(plain)),
    ):
        twin.a.w[0] = 9
        assert (twin.d.w[0], tied.d.w[0], hash(twin.axes)) == (9, 1, hash(tied.axes))
    plain["entries"][1][1]["start"] = 1
    for bad in (plain, {"entries": 3}, None):
        with pytest.raises(lg.LumigradError, match="layout"):
            lg.Axes.from_plain(bad)


def test_to_dict_round_trips(p):
    entries = p.to_dict()
    assert entries["net"]["relu"] == {} and isinstance(entries["blocks"], list)
    assert ComponentArray(entries).axes == p.axes
    assert_array_equal(ComponentArray(entries).data, p.data, strict=True)


def test_concatenation_keeps_names():
    a, b = ComponentArray(a=[1]), ComponentArray(b=[[2, 3], [4, 5]])
    assert np.concatenate([a, b]).b.tolist() == [[2, 3], [4, 5]]
    assert np.concatenate([a, [7]]).tolist() == [1, 7]
    with pytest.raises(ValueError, match="named 'a'"):
        np.concatenate([a, a])


@pytest.mark.parametrize("run", [lambda f: f, lg.jit], ids=["eager", "compiled"])
def test_gradients(run, tied):
    p = ComponentArray(x=np.ones(2, "f4"), y=[1, 1], z=[1, 1]).tie("x", "z")
    gradient = run(lg.grad(lambda p: 3 * np.sum(p.x) + 13 * np.sum(p.z)))(p)
    assert gradient.axes == p.axes
    assert_array_equal(gradient.data, np.array([16, 16, 0, 0], "f4"), strict=True)

    def builds(p, rate):
        q = ComponentArray(first=p.d, second=[p.c, p.a.b * 2])
        q.first.b = q.first.b * p.c
        return np.sum((rate * q).first) + q.second[1]

    assert_allclose(run(lg.grad(builds))(tied, 2.0), [2, 2, 2, 14, 8])
    per_row = run(lg.vmap(lg.grad(lambda p, x: p.d.w @ x), in_axes=(None, 0)))(tied, np.eye(2))
    assert_array_equal(per_row.a.w, np.eye(2))


def test_it_goes_straight_into_scipy():
    p = ComponentArray(a=[1, 2], b=3)
    both = lg.value_and_grad(lambda p: np.sum((p.a - 5) ** 2) + p.b**2)
    found = optimize.minimize(lambda v: both(p.with_data(v)), p, jac=True)
    assert_allclose(p.with_data(found.x).a, 5)
    solution = integrate.solve_ivp(lambda t, y: -p.with_data(y), (0, 1), p, rtol=1e-8)
    assert_allclose(p.with_data(solution.y[:, -1]).b, 3 / np.e, rtol=1e-5)
