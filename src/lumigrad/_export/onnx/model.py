"""Makes a function's ONNX model, with the first axis free if its rows are independent.

Graphs have fixed shapes, and Python may do anything with `len(x)`. So the function is recorded at
three numbers of rows. If the three lists of operators differ only in integers that lie on a line
through those numbers, the model computes these integers from the size of its input.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from ..._core import INT64, Graph
from ..recording import Example, record
from .builder import Operator
from .lowering import Lowered, lower


def onnx_model(function: Callable[..., object], example: Example) -> bytes:
    from .serializing import serialized  # which needs the extra

    recorded = record(function, example)
    with recorded.blaming(lower):
        fixed = lower(recorded.graph)
    with np.errstate(all="ignore"):
        expected = recorded.graph(*example.arrays)
    sizes = _probe_sizes(recorded.graph)
    for batched in _candidates(example.arrays):
        if free := _with_free_rows(function, example, batched, sizes, expected):
            return serialized(*free)
    return serialized(fixed, set())


def _candidates(arrays: Sequence[np.ndarray]) -> list[list[int]]:
    """Which inputs may hold the rows: those of one length, or failing that, one alone."""
    lengths = {i: len(array) for i, array in enumerate(arrays) if array.ndim and len(array)}
    groups = [[i for i in lengths if lengths[i] == n] for n in dict.fromkeys(lengths.values())]
    return groups + [[i] for group in groups if len(group) > 1 for i in group]


def _probe_sizes(graph: Graph) -> list[int]:
    """Primes that no other axis can be taken for. The last shows if rows are cut into chunks."""
    sizes = {n for node in graph.walk() for v in (*node.inputs, *node.outputs) for n in v.shape}

    def unused_prime(start: int) -> int:
        primes = (n for n in itertools.count(start) if all(n % k for k in range(2, n)))
        return next(n for n in primes if all(size % n for size in sizes if size))

    first = unused_prime(11)
    second = unused_prime(first + 1)
    return [first, second, unused_prime(second + 1000)]


def _with_free_rows(
    function: Callable[..., object],
    example: Example,
    batched: list[int],
    sizes: list[int],
    expected: Sequence[np.ndarray],
) -> tuple[Lowered, set[str]] | None:
    """The model for any number of rows, and the names of the inputs and outputs that have them."""
    length = len(example.arrays[batched[0]])

    def run_at(size: int) -> tuple[Graph, list[np.ndarray]]:
        arrays = list(example.arrays)
        for i in batched:
            arrays[i] = arrays[i][np.arange(size) % length]
        return record(function, example.with_arrays(arrays)).graph, arrays

    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            graph, arrays = run_at(sizes[0])
            results = graph(*arrays)
            has_rows = [result.shape[:1] == (sizes[0],) for result in results]
            for result, wanted, rows in zip(results, expected, has_rows, strict=True):
                if not _agree(result, wanted[np.arange(sizes[0]) % length] if rows else wanted):
                    return None
            # Code may treat one row specially. A shape that `np.squeeze` changes does no harm.
            graph_of_one, arrays = run_at(1)
            for result, many, rows in zip(graph_of_one(*arrays), results, has_rows, strict=True):
                if not _agree(np.ravel(result), np.ravel(many[0] if rows else many)):
                    return None
            versions = [lower(graph)]
            for size in sizes[1:]:
                versions.append(lower(run_at(size)[0]))
                if versions[-1].operators != versions[0].operators:
                    return None
    except Exception:  # it works at the example's size, so it accepts only some sizes
        return None
    for version, size in zip(versions, sizes, strict=True):
        for like, first, rows in zip(version.outputs, versions[0].outputs, has_rows, strict=True):
            if like.shape != ((size, *first.shape[1:]) if rows else first.shape):
                return None
    model = _generalised(versions, sizes, f"input{batched[0]}")
    names = {f"output{i}" for i, rows in enumerate(has_rows) if rows}
    return (model, names | {f"input{i}" for i in batched}) if model and names else None


def _agree(result: np.ndarray, wanted: np.ndarray) -> bool:
    """Up to rounding, which the number of rows may change."""
    if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
        return False
    if wanted.dtype.kind != "f":
        return np.array_equal(result, wanted)
    tolerance = np.sqrt(np.finfo(wanted.dtype).eps)
    scale = np.max(np.abs(wanted), initial=0, where=np.isfinite(wanted))
    return np.allclose(result, wanted, tolerance, tolerance * scale, equal_nan=True)


def _generalised(versions: list[Lowered], sizes: list[int], source: str) -> Lowered | None:
    """The first version, with `slope * rows + offset` in place of each constant that varies."""
    first = versions[0]
    constants: dict[str, np.ndarray] = {}
    prologue = [
        Operator("Shape", (source,), ("leading",), {"end": 1}),
        Operator("Squeeze", ("leading",), ("rows",), {}),
    ]
    for name, value in first.constants.items():
        values = [version.constants[name] for version in versions]
        if any((other.shape, other.dtype) != (value.shape, value.dtype) for other in values):
            return None
        if all(other.tobytes() == value.tobytes() for other in values[1:]):
            constants[name] = value
            continue
        if value.dtype != INT64:
            return None
        slope = (values[1] - value) // (sizes[1] - sizes[0])
        offset = value - slope * sizes[0]
        if any((slope * n + offset != other).any() for n, other in zip(sizes, values, strict=True)):
            return None
        constants |= {f"{name}_slope": np.asarray(slope), f"{name}_offset": np.asarray(offset)}
        prologue += [
            Operator("Mul", ("rows", f"{name}_slope"), (f"{name}_scaled",), {}),
            Operator("Add", (f"{name}_scaled", f"{name}_offset"), (name,), {}),
        ]
    return first._replace(operators=prologue + first.operators, constants=constants)
