"""Every case of the table against NumPy and finite differences, on every backend."""

import ast

import numpy as np
import pytest

import lumigrad as lg
from lumigrad._numpy_api.catalogue import supported_functions
from tests.numpy_api.cases import CASES, FAMILIES
from tests.numpy_api.harness import (
    BACKENDS,
    FORMS,
    NAMESPACE,
    Case,
    assert_matches,
    eager,
    leaves,
    make_inputs,
    split_floats,
)

# Cases share a compiled function, since each compilation has a fixed cost.
GROUPS = {
    f"{name}-{start}": [Case(source) for source in family[start : start + 20]]
    for name, family in FAMILIES.items()
    for start in range(0, len(family), 20)
}
# What these return, or how they compute it, depends on values in a way that vmap cannot batch.
VALUE_DEPENDENT = (
    *("[flags", ", flags[0]]", "np.compress", "np.nonzero", "np.bincount", "np.linalg.lstsq"),
    "np.divide.at",
    *("np.polyfit", "np.polymul"),
    "np.linalg.eig(",
    "np.unique",
)
STEP = 1e-6


def tolerance(form):
    """Some float64 results are computed from float32 intermediates."""
    return 2e-5 if form in ("float32", "weak") else None


def accepted(cases, inputs, form):
    if form in ("float64", "float32", "strided"):
        return cases
    return [part for case in cases for part in case.parts() if part.accepts(inputs)]


@pytest.mark.parametrize("source", CASES)
def test_eager_values_and_dtypes_are_numpys(source):
    for form in FORMS:
        inputs = make_inputs(0, form)
        for case in accepted([Case(source)], inputs, form):
            expected = case.reference(inputs)
            assert_matches(
                eager(case)(inputs), expected, f"{case.source} ({form})", tolerance(form)
            )


@pytest.mark.parametrize("backend", BACKENDS.keys() - {"eager"})
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("group", GROUPS)
def test_recorded_values_and_dtypes_are_numpys(group, form, backend):
    both = make_inputs(1, form), make_inputs(2, form)
    cases = [c for c in accepted(GROUPS[group], both[0], form) if c.accepts(both[1])]
    functions = [(case.function, case.names) for case in cases]
    run = BACKENDS[backend](lambda x: [f(*[x[name] for name in names]) for f, names in functions])
    for inputs in both:
        for case, results in zip(cases, run(inputs), strict=True):
            assert_matches(leaves(results), case.reference(inputs), case.source, tolerance(form))


def scalar_loss(case, others):
    """A smooth function of all the floating results, which weighs each element differently."""

    def loss(floats):
        total = 0.0 * np.sum(floats["s"].real)
        like = {name: np.asarray(x, like=np.ravel(floats["s"])) for name, x in others.items()}
        for result in case(floats | like):
            if np.result_type(result).kind == "c":
                result = np.stack([np.real(result), np.imag(result)])
            if np.result_type(result).kind == "f":
                weights = np.cos(np.arange(np.size(result))).reshape(np.shape(result))
                total = total + np.sum(weights * np.arctan(result))
        return total

    return loss


def point(case, seed):
    inputs = make_inputs(seed)
    return split_floats({name: inputs[name] for name in {"s", *case.names}})


def dot(first, second):
    return sum(np.sum(first[name] * second[name]) for name in first)


@pytest.mark.parametrize("source", CASES)
def test_derivatives_match_finite_differences_to_second_order(source):
    case, rng = Case(source), np.random.default_rng(0)
    floats, others = point(case, 3)
    floats = dict(sorted(floats.items()))
    loss = scalar_loss(case, others)
    direction = {name: rng.normal(size=x.shape) for name, x in floats.items()}
    ahead, behind = ({n: x + h * direction[n] for n, x in floats.items()} for h in (STEP, -STEP))
    close = {"rtol": 1e-5, "atol": 1e-6}

    gradient = lg.grad(loss)
    with np.errstate(all="ignore"):
        slope = (loss(ahead) - loss(behind)) / (2 * STEP)
    assert np.isfinite(slope)
    np.testing.assert_allclose(dot(gradient(floats), direction), slope, **close)
    np.testing.assert_allclose(lg.jvp(loss, (floats,), (direction,))[1], slope, **close)

    after, before = gradient(ahead), gradient(behind)
    forward = lg.jvp(gradient, (floats,), (direction,))[1]
    reverse = lg.grad(lambda x: dot(gradient(x), direction))(floats)
    for name in floats:
        bend = (after[name] - before[name]) / (2 * STEP)
        np.testing.assert_allclose(forward[name], bend, equal_nan=False, **close)
        np.testing.assert_allclose(reverse[name], bend, equal_nan=False, **close)


@pytest.mark.parametrize("backend", BACKENDS.keys() - {"eager"})
@pytest.mark.parametrize("group", GROUPS)
def test_recorded_derivatives_are_the_eager_ones(group, backend):
    cases = GROUPS[group]

    def derivatives(inputs):
        floats, others = split_floats(inputs)

        def total(floats):
            return sum(scalar_loss(case, others)(floats) for case in cases)

        direction = {name: np.ones_like(x) for name, x in floats.items()}
        gradient, bend = lg.jvp(lg.grad(total), (floats,), (direction,))
        return [*gradient.values(), *bend.values()]

    inputs = make_inputs(3)
    assert_matches(BACKENDS[backend](derivatives)(inputs), derivatives(inputs), group, 1e-9)


@pytest.mark.parametrize("source", [s for s in CASES if not any(v in s for v in VALUE_DEPENDENT)])
def test_vmap_is_a_loop(source):
    case, rows = Case(source), [make_inputs(seed) for seed in (4, 5)]
    # With only one input batched, each rule has to broadcast the others.
    for batched in {tuple(case.names), (case.names[0],), (case.names[-1],)}:
        stacked = {name: np.stack([row[name] for row in rows]) for name in batched}

        def function(mapped):
            anchor = next(iter(mapped.values()))
            inputs = {name: np.asarray(x, like=anchor) for name, x in rows[0].items()}
            return [np.asarray(result, like=anchor) for result in case(inputs | mapped)]

        looped = [case.reference(rows[0] | {n: row[n] for n in batched}) for row in rows]
        expected = [np.stack(pair) for pair in zip(*looped, strict=True)]
        assert_matches(lg.vmap(function)(stacked), expected, f"{source} over {batched}")


def test_every_supported_function_has_a_case():
    named = [
        ast.unparse(node)
        for source in CASES
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
    ]
    used = {id(eval(name, NAMESPACE)) for name in set(named) if _is_dotted_name(name)}
    listed = [name for family in supported_functions().values() for name in family]
    absent = {f"np.{name}" for name in ("matvec", "vecmat") if not hasattr(np, name)}
    listed = [name for name in listed if name not in absent]
    assert len(listed) > 300
    scope = {"np": np, "scipy": __import__("scipy")}
    assert [name for name in listed if id(eval(name, scope)) not in used] == []


def _is_dotted_name(text):
    parts = text.split(".")
    return parts[0] in NAMESPACE and all(part.isidentifier() for part in parts)
