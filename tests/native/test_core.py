"""The graph's printer and checker, trees, and arithmetic on strides."""

import itertools
import random
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, replace

import numpy as np
import pytest

from lumigrad import _primitives as P
from lumigrad._control.loop import ScanOptions, scan_values
from lumigrad._core import FLOAT32, Node, Variable, trees
from lumigrad._core.errors import GraphError
from lumigrad._core.strides import is_row_major, reshaped_strides, row_major_strides

from .harness import Planted, graph_of, ramp


def example():
    return graph_of(lambda x: [P.reduce_sum(P.add(P.multiply(x, 2), ramp(3)), [0]), x], ramp(3))


def loop():
    return graph_of(
        lambda x: scan_values(lambda c, _: [P.negative(c[0])], [x], [], ScanOptions(2)).carry,
        ramp(3),
    )


def test_a_graph_prints_its_types_constants_and_parameters():
    assert str(example()).splitlines() == [
        "graph(v0: float64[3])",
        "  v1: float64[3] = multiply(v0, 2.0)",
        "  v2: float64[3] = add(v1, <float64[3]>)",
        "  v3: float64[] = reduce_sum(v2, axes=(0,))",
        "  return v3, v0",
    ]
    assert "\n      v1: float64[3] = negative(v0)\n" in str(loop())


def test_the_checker_finds_each_kind_of_ill_formed_graph():
    graph = example()
    graph.check()
    first, *rest = graph.nodes
    narrow = Node(first.primitive, first.inputs, (Variable((3,), FLOAT32),), {})
    for message, changes in {
        "add reads an undefined": {"nodes": tuple(rest)},
        "reduce_sum reads an undefined": {"nodes": graph.nodes[::-1]},
        "the result reads an undefined": {"nodes": (first,)},
        "defines a variable again": {"nodes": (first, *graph.nodes)},
        r"should give float64\[3\]": {"nodes": (narrow,)},
    }.items():
        with pytest.raises(GraphError, match=message):
            replace(graph, **changes).check()


def test_the_checker_looks_inside_bodies():
    graph = loop()
    (node,) = graph.nodes
    node.params["body"] = replace(node.params["body"], nodes=())
    with pytest.raises(GraphError, match="undefined"):
        graph.check()


def test_equal_work_is_shared_and_unused_work_is_dropped_but_checks_stay():
    def function(x, y):
        P.exp(x)
        for _ in range(2):
            P.check(P.less(x, y), P.Failure(Planted, "no"))
        return [P.add(x, y), P.add(y, x), P.subtract(x, y), P.subtract(y, x)]

    names = [node.primitive.name for node in graph_of(function, ramp(), ramp()).nodes]
    assert names == ["less", "check", "check", "add", "subtract", "subtract"]


def test_constants_that_are_equal_in_other_ways_stay_apart():
    constants = [np.array(0.0), np.array(-0.0), np.array(0), np.zeros(1), np.zeros((1, 1))]
    assert len(set(graph_of(lambda: constants).outputs)) == len(constants)


Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Record:
    value: object

    def __post_init__(self):
        object.__setattr__(self, "extra", 7)


def test_a_tree_comes_back_with_its_classes_and_order():
    tree = {
        "z": [1, (2, None)],
        "a": Pair(OrderedDict(k=3), Record(4)),
        "d": defaultdict(list, q=5),
    }
    leaves, structure = trees.flatten(tree)
    assert leaves == [1, 2, 3, 4, 7, 5]
    assert structure.paths() == [
        "z.0",
        "z.1.0",
        "a.left.k",
        "a.right.value",
        "a.right.extra",
        "d.q",
    ]
    copy = structure.unflatten(leaves)
    assert repr(copy) == repr(tree) and copy["a"].right.extra == 7
    assert hash(trees.flatten(copy)[1]) == hash(structure)


def test_trees_that_go_together_may_differ_in_order_but_not_in_structure():
    tree = {"a": (1, 2), "b": 3}
    assert trees.map_leaves(max, tree, {"b": 0, "a": [5, 0]}) == {"a": (5, 2), "b": 3}
    others = [
        {"a": (1, 2)},
        {"a": (1,), "b": 3},
        {"a": 1, "b": 3},
        {"a": (1, 2), "b": None},
        [1, 2],
    ]
    for other in others:
        with pytest.raises(
            TypeError, match=r"expected the structure dict\(a=tuple\(\*, \*\), b=\*"
        ):
            trees.map_leaves(max, tree, other)


def test_a_tree_that_contains_itself_is_an_error():
    tree = []
    tree.append(tree)
    with pytest.raises(TypeError, match="contains itself"):
        trees.flatten(tree)


def shapes_of(size):
    divisors = [n for n in range(1, size + 1) if size % n == 0]
    return [
        (a, b, size // a // b)
        for a, b in itertools.product(divisors, repeat=2)
        if size % (a * b) == 0
    ]


def test_a_reshape_is_a_view_exactly_when_numpys_is():
    choose = random.Random(0)
    base = np.arange(4 * 6 * 2 * 3).reshape(4, 6, 2, 3)
    assert row_major_strides(base.shape) == (36, 6, 3, 1)
    cuts = [slice(None)] * 4 + [slice(None, None, -1), slice(None, None, 2), slice(1)]
    for _ in range(300):
        x = base[tuple(choose.choices(cuts, k=4))]
        x = x.transpose(choose.sample(range(4), 4)) if choose.random() < 0.4 else x
        x = np.broadcast_to(x, (2, *x.shape)) if choose.random() < 0.2 else x
        strides = tuple(stride // x.itemsize for stride in x.strides)
        assert is_row_major(x.shape, strides) == x.flags.c_contiguous
        for shape in shapes_of(x.size):
            found, expected = reshaped_strides(x.shape, strides, shape), x.reshape(shape)
            assert (found is not None) == np.may_share_memory(expected, base)
            if found is not None:
                view = np.lib.stride_tricks.as_strided(x, shape, [n * x.itemsize for n in found])
                assert np.array_equal(view, expected)
