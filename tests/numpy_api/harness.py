"""Runs the table's cases: their inputs, the backends, and the comparison with NumPy."""

import ast
import warnings

import numpy as np
from scipy import special

import lumigrad as lg

NAMESPACE = {"np": np, "special": special}


def _dominant(rng, *stack):
    return rng.uniform(-0.5, 0.5, (*stack, 3, 3)) + np.diag([2.0, 3.0, 4.0])


def _with_gaps(rng):
    values = rng.normal(size=(3, 4))
    values[0, 1] = values[2, 3] = np.nan
    return values


INPUTS = {
    "s": lambda rng: np.array(rng.uniform(0.3, 0.9)),
    "v": lambda rng: rng.normal(size=4),
    "w": lambda rng: rng.normal(size=5),
    "m": lambda rng: rng.normal(size=(3, 4)),
    "cube": lambda rng: rng.normal(size=(2, 3, 4)),
    "unit": lambda rng: rng.uniform(0.1, 0.9, (3, 4)),
    "positive": lambda rng: rng.uniform(0.5, 2, (3, 4)),
    "gaps": _with_gaps,
    "square": _dominant,
    "squares": lambda rng: _dominant(rng, 2),
    "whole": lambda rng: rng.integers(-9, 9, (3, 4)),
    "counts": lambda rng: rng.integers(1, 4, 4),
    "index": lambda rng: rng.integers(0, 4, 5),
    "flags": lambda rng: (
        np.roll([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 0]], rng.integers(3), 0) > 0
    ),
}


def _strided(array):
    """The same values, reversed and spread out in memory."""
    if array.ndim == 0:
        return array
    spread = np.repeat(np.flip(array).T, 2, axis=0).copy()
    return np.flip(spread[::2].T)


def _single(array):
    return array.astype(np.float32) if array.dtype.kind == "f" else array


# What is done to every input. NumPy itself refuses many cases in some of these forms.
FORMS = {
    "float64": lambda array: array,
    "float32": _single,
    "weak": lambda array: _single(array) if array.ndim else float(array),
    "strided": _strided,
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape) if a.ndim > 1 else a,
    "empty": lambda array: array[:0] if array.ndim else array,
    "0-d": lambda array: np.array(array.flat[0]),
}


# On empty inputs NumPy skips its check of these cases' shapes, or forgets the weights' dtype.
UNCHECKED_WHEN_EMPTY = (
    "np.cov(m, aweights=v * v)",
    "np.bincount(index, w, minlength=6)",
    "np.einsum('ii', square)",
    "np.einsum('ii->i', square)",
    "cube[:, flags]",
)


def make_inputs(seed, form="float64"):
    rng = np.random.default_rng(seed)
    return {name: FORMS[form](make(rng)) for name, make in INPUTS.items()}


class Case:
    def __init__(self, source):
        self.source = source
        tree = ast.parse(source)
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        self.names = [name for name in INPUTS if name in used]
        *statements, result = map(ast.unparse, tree.body)
        body = "; ".join([*statements, f"return {result}"])
        scope = dict(NAMESPACE)
        exec(f"def case({', '.join(self.names)}): {body}", scope)
        self.function = scope["case"]

    def __call__(self, inputs):
        return leaves(self.function(*[inputs[name] for name in self.names]))

    def reference(self, inputs):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return self(inputs)

    def accepts(self, inputs):
        if inputs["m"].size == 0 and self.source in UNCHECKED_WHEN_EMPTY:
            return False
        try:
            self.reference(inputs)
        except (ValueError, IndexError, TypeError, AttributeError, ZeroDivisionError):
            return False
        return True

    def parts(self):
        """A case for each item of the result, since NumPy may accept only some."""
        *statements, result = ast.parse(self.source).body
        items = result.value.elts if isinstance(result.value, ast.Tuple) else [result.value]
        return [Case("; ".join(map(ast.unparse, [*statements, item]))) for item in items]


def leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def split_floats(inputs):
    floats = {name: x for name, x in inputs.items() if np.result_type(x).kind in "fc"}
    return floats, {name: x for name, x in inputs.items() if name not in floats}


def eager(function):
    """Runs a function of the inputs with every floating one carrying a derivative."""

    def run(inputs):
        floats, others = split_floats(inputs)

        def traced(floats):
            anchor = floats["s"]
            rest = {name: np.asarray(x, like=anchor) for name, x in others.items()}
            return anchor.real * 1, function(floats | rest)

        return lg.grad(traced, has_aux=True)(floats)[1]

    return run


# Each turns a function of the inputs into one that gives the same results. A device belongs here.
BACKENDS = {"eager": eager, "compiled": lg.jit}


def assert_matches(results, expected, source, tolerance=None):
    assert len(results) == len(expected), source
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        result, wanted = np.asarray(result), np.asarray(wanted)
        where = f"result {position} of: {source}"
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), where
        if wanted.dtype.kind in "fc":
            allowed = tolerance or (1e-11 if wanted.real.dtype == np.float64 else 2e-5)
            np.testing.assert_allclose(result, wanted, allowed, allowed, err_msg=where)
        else:
            np.testing.assert_array_equal(result, wanted, err_msg=where)
