"""The whole table of NumPy cases on complex inputs: NumPy's answer, or an error."""

import warnings

import numpy as np
import pytest

import lumigrad as lg
from tests.numpy_api.cases import FAMILIES
from tests.numpy_api.harness import Case, assert_matches, eager, leaves, make_inputs, split_floats
from tests.numpy_api.test_table import STEP, scalar_loss

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")

# NumPy takes complex numbers in these, and there is no rule. They raise under a derivative.
REAL_ONLY = (
    *("special.", "np.searchsorted", "np.nanmedian", "np.nanmax", "np.nanmin", "np.nanarg"),
    *("np.histogram", "np.i0", "np.unique", "np.isin"),
)
# With a complex spacing, position, weight or mean, or with complex values for a real array, NumPy
# drops imaginary parts or raises, by no rule that is worth copying.
MEANINGLESS = (
    "aweights",
    "mean=s",
    "np.place",
    "np.gradient(m, s",
    "np.gradient(m, np.cumsum",
    "period=2.0",
)
PARTS = {
    name: [
        part
        for source in family
        for part in Case(source).parts()
        if part.names and not any(text in part.source for text in MEANINGLESS)
    ]
    for name, family in FAMILIES.items()
}


def complex_inputs(seed, dtype=np.complex128, only=None):
    """With `only`, the other inputs stay real."""
    inputs, others = make_inputs(seed), make_inputs(seed + 100)
    for name, x in split_floats(inputs)[0].items():
        z = np.array(x + 0.3j * np.nan_to_num(others[name]), dtype)
        inputs[name] = z if only in (None, name) else z.real.copy()
    return inputs


def supported(family, inputs):
    cases = [case for case in PARTS[family] if case.accepts(inputs)]
    return [case for case in cases if not any(name in case.source for name in REAL_ONLY)]


@pytest.mark.parametrize("family", FAMILIES)
def test_eager_values_are_numpys_or_an_error(family):
    forms = {}
    for case in PARTS[family]:
        mixed = {(np.complex128, case.names[i]) for i in (0, -1) if len(case.names) > 1}
        for form in {(np.complex128, None), (np.complex64, None), *mixed}:
            inputs = forms[form] = forms.get(form) or complex_inputs(0, *form)
            label, accepted = f"{case.source} {form}", case.accepts(inputs)
            try:
                results = eager(case)(inputs)
            except (lg.LumigradError, TypeError, AttributeError) as error:
                excused = any(name in case.source for name in REAL_ONLY)
                assert not accepted or (excused and isinstance(error, lg.TraceError)), label
            else:
                assert accepted, label
                tolerance = 5e-5 if form[0] == np.complex64 else None
                assert_matches(results, case.reference(inputs), label, tolerance)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_match_finite_differences(family):
    inputs, rng = complex_inputs(3), np.random.default_rng(0)
    for case in supported(family, inputs):
        floats, others = split_floats({name: inputs[name] for name in {"s", *case.names}})
        loss = scalar_loss(case, others)
        direction = {name: rng.normal(size=(*z.shape, 2)) @ [1, 1j] for name, z in floats.items()}
        with warnings.catch_warnings(action="ignore"):
            ahead, behind = (
                loss({name: np.array(z + step * direction[name]) for name, z in floats.items()})
                for step in (STEP, -STEP)
            )
        gradient = lg.grad(loss)(floats)
        slope = sum(np.vdot(gradient[name], direction[name]).real for name in floats)
        expected = (ahead - behind) / (2 * STEP)
        np.testing.assert_allclose(slope, expected, 1e-5, 1e-6, err_msg=case.source)


@pytest.mark.parametrize("family", FAMILIES)
def test_compiled_values_are_numpys(family):
    inputs = complex_inputs(1)
    cases = supported(family, inputs)
    for start in range(0, len(cases), 40):
        group = cases[start : start + 40]
        functions = [(case.function, case.names) for case in group]
        run = lg.jit(lambda x, fs=functions: [f(*[x[n] for n in names]) for f, names in fs], True)
        for case, results in zip(group, run(inputs), strict=True):
            assert_matches(leaves(results), case.reference(inputs), case.source)
