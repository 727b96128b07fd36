"""Compiled code trusts `infer` for the sizes of its buffers, so `evaluate` has to agree with it."""

import pytest

import lumigrad as lg
from lumigrad._core import type_of
from lumigrad._core.primitive import PRIMITIVES
from tests.numpy_api.cases import FAMILIES
from tests.numpy_api.harness import FORMS, Case, eager, make_inputs


@pytest.fixture
def types(monkeypatch):
    """Collects the name, the evaluated types and the inferred ones of each primitive that runs."""
    found = set()

    def watched(primitive, evaluate):
        def run(*values, **params):
            results = evaluate(*values, **params)
            inferred = primitive.infer(*map(type_of, values), **params)
            pairs = (
                zip(results, inferred, strict=True)
                if primitive.multiple_results
                else [(results, inferred)]
            )
            found.update((primitive.name, type_of(result), kind) for result, kind in pairs)
            return results

        return run

    for primitive in PRIMITIVES.values():
        monkeypatch.setattr(primitive, "evaluate", watched(primitive, primitive.evaluate))
    return found


def disagreements(types):
    assert types
    return [row for row in types if row[1] != row[2]]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_table_of_cases(family, types):
    for form in FORMS:
        inputs = make_inputs(0, form)
        for source in FAMILIES[family]:
            for case in Case(source).parts():
                if case.accepts(inputs):
                    eager(case)(inputs)
    assert not disagreements(types)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_gradient_of_a_network(dtype, types):
    nn = lg.nn
    model = nn.Chain(
        nn.Conv(2, 4, (3, 3), lg.ops.gelu), nn.BatchNorm(4), nn.MaxPool((2, 2)), nn.Dropout(0.5)
    )
    params, state = lg.setup(model, rng=0, dtype=dtype)
    x = lg.random.normal(lg.random.key(0), (3, 2, 6, 6)).astype(dtype)
    lg.grad(lambda x, params: model(x, params, state)[0].sum(), argnums=(0, 1))(x, params)
    assert not disagreements(types)
