"""The table of cases on extreme, unequal and mixed inputs, against the plain call."""

import numpy as np
import pytest
from scipy import special

import lumigrad as lg
from tests.numpy_api.cases import FAMILIES
from tests.numpy_api.harness import Case, leaves, make_inputs

pytestmark = pytest.mark.filterwarnings("ignore")


def cases_of(family, containing=""):
    """LAPACK may never return from a matrix that is not finite."""
    parts = [part for source in FAMILIES[family] for part in Case(source).parts()]
    return [case for case in parts if containing in case.source and "polyfit" not in case.source]


# The functions that are composed of others.
GROUPS = {
    **{name: cases_of(name) for name in ("ufuncs", "reductions", "choosing", "calculus")},
    "others": [*cases_of("products"), *cases_of("creation", "space"), *cases_of("shapes", "pad")],
}


def scaled(share):
    """By this share of the dtype's range of exponents."""
    return lambda x, rng: x * x.dtype.type(np.finfo(x.dtype).max ** share)


def unequal(x, rng):
    return x * (np.finfo(x.dtype).max ** rng.uniform(-0.2, 0.2, x.shape)).astype(x.dtype)


def sprinkled(*values):
    def change(x, rng):
        return np.where(rng.random(x.shape) < 0.25, rng.choice(values, x.shape).astype(x.dtype), x)

    return change


def mixed(*dtypes):
    def change(x, rng):
        dtype = np.dtype(rng.choice(dtypes))
        return (x if dtype.kind == "f" else (x * 60).astype(int)).astype(dtype)

    return change


CHANGES = {
    "tiny": scaled(-0.7),
    "huge": scaled(0.7),
    "unequal": unequal,
    "offset": lambda x, rng: x + np.finfo(x.dtype).eps ** -0.6,
    "NaN": sprinkled(np.nan),
    "infinite": sprinkled(np.inf, -np.inf),
    "ties and zeros": sprinkled(0.0, -0.0, 1.0),
}
MIXTURES = {"floats": mixed("f4", "f8"), "integers": mixed("i1", "u1", "i8", "f4")}
# Where the plain call is no judge.
EXCUSED = {
    # NumPy takes the differences of a running total, which one large weight ruins.
    "np.histogram": ("unequal", "infinite"),
    # A step of more than 1 / eps turns has no phase left.
    "np.unwrap": ("unequal",),
    # NumPy sums in the dtype of `out`, which wraps around.
    "np.mean(m, 0, None, u)": ("integers",),
    # An infinity meets another, or the padding, and gives NaN where NumPy's sum has an infinity.
    **dict.fromkeys(["@", "dot("], ("huge",)),
    "edge_order=2": ("infinite",),
    "np.convolve": ("infinite",),
    "np.correlate": ("infinite",),
}


def changed_inputs(change, dtype, seed):
    rng, apply = np.random.default_rng(seed), (CHANGES | MIXTURES)[change]
    inputs = make_inputs(seed, dtype)
    return {k: np.asarray(apply(x, rng)) if x.dtype.kind == "f" else x for k, x in inputs.items()}


def nudged(inputs, rng, unit):
    """Each number moved by a few roundings, which shows how far rounding can move a result."""

    def nudge(x):
        return np.asarray(x * (1 + unit * rng.integers(-4, 5, x.shape))).astype(x.dtype)

    return {name: nudge(x) if x.dtype.kind == "f" else x for name, x in inputs.items()}


def differences(results, reference, inputs, unit):
    """How `results` differ from `reference(inputs)` by more than rounding explains."""
    rng, nearby = np.random.default_rng(0), None
    for position, (result, wanted) in enumerate(zip(results, reference(inputs), strict=True)):
        result, wanted = np.asarray(result), np.asarray(wanted)
        if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            yield f"{result.dtype}{result.shape} for {wanted.dtype}{wanted.shape}"
            continue
        wrong = result != wanted
        if wanted.dtype.kind in "fc" and wrong.any():
            # Whether infinities of both signs meet depends on the order of a sum.
            wrong &= ~(np.isnan(wanted) & ~np.isfinite(result))
            error, limits = abs(result - wanted), np.finfo(wanted.dtype)
            allowed = 64 * max(unit, limits.eps) * abs(wanted) + limits.tiny
            if (wrong & ~(error <= allowed)).any():
                nearby = nearby or [reference(nudged(inputs, rng, unit)) for _ in range(8)]
                allowed += 8 * np.max([abs(other[position] - wanted) for other in nearby], 0)
            wrong &= ~(np.isfinite(error) & (error <= allowed))
        if wrong.any():
            yield f"{result[wrong][:3]} for {wanted[wrong][:3]}"


def accepts(case, inputs, change):
    if any(name in case.source and change in changes for name, changes in EXCUSED.items()):
        return False
    try:
        return case.accepts(inputs)
    except OverflowError:
        return False


def traced(function):
    """Runs a function of the inputs eagerly, with all of them traced."""

    def run(inputs):
        def with_anchor(anchor):
            return anchor, function({k: np.asarray(x, like=anchor) for k, x in inputs.items()})

        return lg.grad(with_anchor, has_aux=True)(np.array(0.0))[1]

    return run


@pytest.mark.parametrize("group", GROUPS)
def test_eager_values_are_numpys(group):
    found = []
    trials = [(change, dtype, 0) for change in CHANGES for dtype in ("float32", "float64")]
    trials += [(change, "float32", seed) for change in MIXTURES for seed in range(3)]
    for change, dtype, seed in trials:
        inputs, unit = changed_inputs(change, dtype, seed), np.finfo(dtype).eps
        for case in GROUPS[group]:
            if accepts(case, inputs, change):
                results = traced(case)({name: inputs[name] for name in case.names})
                wrong = differences(results, case.reference, inputs, unit)
                found += [(case.source, change, difference) for difference in wrong]
    assert found == []


@pytest.mark.parametrize("group", GROUPS)
def test_compiled_values_are_numpys(group):
    dtype = "float32"
    trials = {change: changed_inputs(change, dtype, 1) for change in CHANGES}
    cases = [c for c in GROUPS[group] if all(c.accepts(inputs) for inputs in trials.values())]
    cases = [case for case in cases if "np.unique" not in case.source]  # its size would change
    functions = [(case.function, case.names) for case in cases]
    run = lg.jit(lambda x: [f(*[x[name] for name in names]) for f, names in functions], strict=True)
    found = [
        (case.source, change, difference)
        for change, inputs in trials.items()
        for case, results in zip(cases, run(inputs), strict=True)
        if accepts(case, inputs, change)
        for difference in differences(leaves(results), case.reference, inputs, np.finfo(dtype).eps)
    ]
    assert found == []


EDGES = [0.0, -0.0, 1e-30, 1e-8, 0.5, 1.0, 2.0, 7.25, 30.0, 100.0, 1e6, 1e9, np.inf, np.nan]
EDGES += [-1e-8, -0.5, -1.0, -2.0, -7.25, -30.0, -1e6, -np.inf]
UNARY = "erfcx erfinv ndtri log_ndtr gamma psi entr i0 i1 i0e i1e j0 j1 expit logit log_expit ndtr"
BINARY = "beta betaln rel_entr xlogy xlog1py jv gammainc gammaincc"


@pytest.mark.parametrize(
    ("device", "dtype"),
    [("cpu", "float32"), ("cpu", "float64"), ("torch:cpu", "float32"), ("xla:1", "float64")],
)
def test_special_functions_at_their_edges(device, dtype):
    edges = np.array(EDGES, dtype)
    inputs = {"x": edges, "y": edges[:, None]}
    calls = {name: (getattr(special, name), "x") for name in UNARY.split()}
    calls |= {name: (getattr(special, name), "yx") for name in BINARY.split()}
    run = lg.jit(
        lambda v: [f(*[v[key] for key in keys]) for f, keys in calls.values()], strict=True
    )
    results = run(inputs if device == "cpu" else lg.device(device)(inputs))
    for (name, (f, keys)), result in zip(calls.items(), results, strict=True):
        result, expected = np.asarray(result), f(*[inputs[key] for key in keys])
        if name in ("beta", "betaln") and device != "cpu":  # at a pole they may be NaN
            positive = (edges > 0) & np.isfinite(edges)
            expected = np.where(
                ~np.isfinite(result) & ~np.outer(positive, positive), result, expected
            )
        assert result.dtype == dtype
        tolerance = 1e-5 if dtype == "float32" else 1e-7
        np.testing.assert_allclose(result, expected, tolerance, 1e-37, err_msg=name)


NAN, INF = np.nan, np.inf
SAMPLES = [
    (special.betaln, np.float32(2), np.float32(1e6)),
    (np.interp, [1.0, 2, 4], [1.0, 2, 3, 4], [1, 2, NAN, 4]),
    (np.interp, [0.5, 1, 1.5, 3], [0.0, 1, 2, 3], [INF, INF, 1e30, 1]),
    (np.interp, [-5.0, 5], [-INF, 0, INF], [1.0, 2, 3]),
    (lambda x: np.squeeze(x, 0), 2.0),
    (lambda x: np.signbit(np.pad(x, 1, constant_values=-0.0)), [1.0]),
    (lambda x: np.pad(x, 7, "symmetric", reflect_type="odd"), [1, NAN, 4, 8]),
    (lambda x: np.pad(x, 2, "reflect", reflect_type="odd"), [3.0]),
    (np.convolve, [1.0, 2, 3, 4], [1, 2, NAN]),
    (np.gradient, [1, NAN, 4, 8], [0.0, 1, 2, 3]),
    (lambda x: np.quantile(x, 1 - 2**-50), [-1e20, 1]),
    (np.logaddexp.reduce, [0.0, -45]),
    (np.unique, [NAN, 1, NAN, 1]),
    (np.isin, [NAN, 1, 2.5], [NAN, *range(20)]),
    (lambda x: np.histogram(x, 2, (0, 1))[0], [NAN, -1, 0, 0.5, 1, 2]),
]


@pytest.mark.parametrize("sample", SAMPLES)
def test_samples_that_the_table_lacks(sample):
    f, *arguments = sample
    arguments = dict(zip("abc", map(np.array, arguments), strict=False))

    def call(arguments):
        return f(*arguments.values())

    compiled = lg.jit(call, strict=True)
    results = [traced(call)(arguments), compiled(arguments)]
    results += [compiled(lg.device("torch:cpu")(arguments))]
    for result in results:
        np.testing.assert_allclose(np.asarray(result), call(arguments), 1e-6)


def test_a_sample_beside_nan_has_a_finite_gradient():
    def total(x, heights):
        return np.sum(np.interp(x, [1, 2, 3, 4], heights))

    gradients = lg.grad(total, (0, 1))(np.array([1.5, 2, 4, 5]), np.array([1, 3, NAN, 4]))
    np.testing.assert_equal(gradients, ([2, 0, 0, 0], [0.5, 1.5, 0, 2]))
