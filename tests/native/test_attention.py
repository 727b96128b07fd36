"""Attention in tiles: its answers, its memory and the work that it skips."""

import math

import numpy as np
import pytest

import lumigrad as lg
from lumigrad import ops
from lumigrad._executors.native.program import build_program
from lumigrad._executors.native.steps import Launch, LoopStep, bodies
from lumigrad._executors.native.target import current_target
from lumigrad._passes import score_tiles, simplify, tile_scores

from .harness import Case, check, with_gradients
from .networks import numpy_graph

attend = ops.scaled_dot_product_attention
KEY = lg.random.key(7)


def normal(*shapes, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def by_hand(q, k, v):
    products = q @ np.swapaxes(k, -1, -2) / 3
    weights = np.exp(products - products.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def padded(q, k, v, **options):
    # Without options, the first sequence has no keys at all.
    lengths = np.arange(len(q))[:, None, None, None] * 70 + 3 * bool(options)
    return attend(q, k, v, mask=np.arange(k.shape[-2]) < lengths, **options)


def dropping(q, k, v):
    return padded(q, k, v, causal=True, dropout=0.25, dropout_key=KEY)


def second_order(q, k, v):
    return lg.grad(lambda q: np.sum(np.sin(attend(q, k, v))))(q)


def sequences(*leading, queries, keys=None):
    return [(*leading, length, 5) for length in (queries, keys or queries, keys or queries)]


CASES = {
    "plain": (attend, sequences(2, 3, queries=141)),
    "one long head": (attend, sequences(queries=611, keys=259)),
    "padded": (padded, sequences(3, 2, queries=90, keys=150)),
    "causal, with dropout": (dropping, sequences(2, 4, queries=203)),
    "grouped": (attend, [(2, 4, 100, 5), (2, 2, 120, 5), (2, 2, 120, 3)]),
    "shared keys": (attend, [(2, 3, 100, 5), (260, 5), (260, 7)]),
    "learned bias": (
        lambda q, k, v, bias: attend(q, k, v, bias=bias),
        [*sequences(3, 2, queries=110), (2, 110, 110)],
    ),
    "causal, with a learned bias": (
        lambda q, k, v, bias: attend(q, k, v, bias=bias, causal=True),
        [*sequences(3, 2, queries=200), (2, 200, 200)],
    ),
    "in a loop": (
        lambda q, k, v: lg.scan(lambda x, _: (attend(x, k, v), None), q, length=2)[0],
        sequences(2, queries=190),
    ),
    "checkpoint": (lg.checkpoint(attend), sequences(2, queries=190)),
    "two layers": (lambda q, k, v: padded(*[padded(q, k, v)] * 3), sequences(3, 2, queries=110)),
    "by hand": (by_hand, sequences(3, queries=170)),
    "by hand, with no heads": (by_hand, sequences(queries=300)),
    "keys first": (
        lambda q, k, v: np.einsum(
            "hji,hjd->hid", ops.softmax(np.einsum("hjd,hid->hji", k, q), axis=1), v
        ),
        sequences(2, queries=190),
    ),
    "second order": (second_order, sequences(2, queries=190)),
    "vmap": (lg.vmap(attend), sequences(3, 2, queries=110)),
}


def graph_of(function, inputs):
    return with_gradients(numpy_graph(lambda *values: [function(*values)], *inputs))


@pytest.mark.parametrize("room", [0, math.inf], ids=["recomputed", "saved"])
@pytest.mark.parametrize("name", CASES)
def test_tiles_give_the_answers_of_whole_scores(name, room, monkeypatch):
    monkeypatch.setattr(score_tiles, "_MOST_SAVED_BYTES", room)
    function, shapes = CASES[name]
    inputs = normal(*shapes)
    graph = graph_of(function, inputs)
    simple = simplify(graph)
    assert tile_scores(simple) is not simple or name == "in a loop"
    tile_scores(simple).check()
    check(Case(graph, inputs, exact=0))


def program_of(function, *shapes):
    return build_program(graph_of(function, normal(*shapes, dtype="f4")), {}, current_target())


@pytest.mark.parametrize("function", [attend, padded, dropping, by_hand, second_order])
@pytest.mark.parametrize("leading", [(1, 1), (2, 2)])
def test_memory_is_linear_in_the_length(function, leading):
    short, long = (program_of(function, *sequences(*leading, queries=n)) for n in (2048, 4096))
    assert long.arena_bytes <= 2.2 * short.arena_bytes
    assert long.scratch_bytes <= 2.2 * short.scratch_bytes
    assert long.arena_bytes + long.scratch_bytes < 4096 * 4096 * 4 / 6


def test_masks_and_dropout_need_no_constant_for_each_score():
    graph = graph_of(dropping, normal(*sequences(2, 1, queries=1024)))
    constants = [v.constant for n in graph.nodes for v in n.inputs if v.constant is not None]
    varying = [
        math.prod(n for n, s in zip(c.shape, c.strides, strict=True) if s) for c in constants
    ]
    assert max(varying) <= 2 * 1024 * 5


def flops(steps):
    return sum(
        step.flops
        if isinstance(step, Launch)
        else (step.length if isinstance(step, LoopStep) else 1) * sum(map(flops, bodies(step)))
        for step in steps
    )


@pytest.mark.parametrize(("length", "products"), [(300, 6), (2000, 7)])
def test_only_many_scores_are_computed_twice(length, products):
    program = program_of(lambda *x: np.sin(attend(*x)), *sequences(2, 2, queries=length))
    assert flops(program.steps) == products * 2 * 4 * length**2 * 5


def test_causal_attention_skips_most_masked_scores():
    shapes = sequences(2, 2, queries=512)
    causal = program_of(lambda *values: attend(*values, causal=True), *shapes)
    assert flops(causal.steps) < 0.65 * flops(program_of(attend, *shapes).steps)


@pytest.mark.parametrize(("queries", "keys"), [(400, 400), (200, 330), (330, 200)])
def test_causal_bands_keep_the_answer_and_the_random_stream(queries, keys):
    q, k, v, bias = normal(*sequences(2, queries=queries, keys=keys), (queries, keys))
    mask = np.arange(keys) % 7 != 3
    allowed = np.tri(queries, keys, dtype=bool) & mask
    weights = np.exp(q @ k.swapaxes(1, 2) / math.sqrt(5) + bias) * allowed
    weights /= weights.sum(-1, keepdims=True)
    expected = weights * ~lg.random.bernoulli(KEY, 0.25, weights.shape) / 0.75 @ v
    options = {"mask": mask, "bias": bias, "dropout": 0.25, "dropout_key": KEY}
    np.testing.assert_allclose(attend(q, k, v, causal=True, **options), expected, atol=1e-12)
