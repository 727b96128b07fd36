"""Makes the first axis of an ONNX model free, if the function treats each row alone.

A recorded graph has fixed shapes, and Python may do anything with `len(x)`. So this module tries
the function on other numbers of rows, in two tests:

1. The numbers. Each row must give the same result in a small batch as in a larger one.
2. The operators. At three numbers of rows they must differ only in integer constants of the form
   `slope * rows + offset`. The model then computes those from the size of its input.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..._core import INT64, Graph
from ..recording import Example, record
from .builder import Operator
from .lowering import Lowered, lower

# Code most often treats these numbers of rows specially.
_SMALL_BATCHES = (1, 2, 3)
_MOST_SUBSETS = 16


def with_batch_axis(
    function: Callable[..., object], example: Example, graph: Graph
) -> tuple[Lowered, set[str]] | None:
    """The model for any number of rows, and the names of the inputs and outputs that have rows.
    `graph` is the function at the example's shapes."""
    sizes = _probe_sizes(graph)
    for batched in _candidates(example.arrays):
        # Varied values show more, but may fail a check that the example's own values pass.
        for varied in (True, False):
            arrays = _sample(example.arrays, batched, sizes[0], varied)
            try:
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    found = _Probe(function, example, arrays, batched).model(sizes)
            except Exception:  # the function accepts only some sizes or values
                continue
            if found:
                return found
            break
    return None


def _candidates(arrays: Sequence[np.ndarray]) -> Iterator[tuple[int, ...]]:
    """Which inputs may hold the rows: all of one length, or else some of them, since a weight or a
    mask may have that length by chance."""
    lengths = {i: len(array) for i, array in enumerate(arrays) if array.ndim and len(array)}
    groups = [[i for i in lengths if lengths[i] == n] for n in dict.fromkeys(lengths.values())]
    yield from map(tuple, groups)
    for group in groups:
        counts = range(len(group) - 1, 1, -1)
        subsets = (subset for n in counts for subset in itertools.combinations(group, n))
        yield from itertools.islice(subsets, _MOST_SUBSETS)
        if len(group) > 1:
            yield from ((i,) for i in group)


def _probe_sizes(graph: Graph) -> list[int]:
    """Primes that no other axis can be taken for. The last shows if rows are cut into chunks."""
    sizes = {n for node in graph.walk() for v in (*node.inputs, *node.outputs) for n in v.shape}

    def unused_prime(start: int) -> int:
        primes = (n for n in itertools.count(start) if all(n % k for k in range(2, n)))
        return next(n for n in primes if all(size % n for size in sizes if size))

    first = unused_prime(11)
    second = unused_prime(first + 1)
    return [first, second, unused_prime(second + 1000)]


def _sample(
    arrays: Sequence[np.ndarray], batched: Sequence[int], rows: int, varied: bool
) -> list[np.ndarray]:
    """The example with `rows` rows. An example is often one row of zeros, which hides any mixing of
    rows, so every other row gets new values nearby, as do the other floating inputs."""
    rng = np.random.default_rng(0)

    def nearby(x: np.ndarray) -> np.ndarray:
        if x.dtype.kind == "f":
            return np.asarray(x + rng.uniform(0, 0.5, x.shape) * (1 + abs(x)), x.dtype)
        low, high = int(x.min(initial=0)), int(x.max(initial=1))
        return rng.integers(low, high, x.shape, x.dtype, endpoint=True)

    sample = []
    for i, array in enumerate(arrays):
        if i in batched:
            array = array[np.arange(rows) % len(array)]
            if varied:
                array[::2] = nearby(array[::2])
        elif varied and array.dtype.kind == "f":
            array = nearby(array)
        sample.append(array)
    return sample


class _Probe:
    """Tries the function on rows of `sample`. Only the inputs numbered in `batched` have rows."""

    def __init__(
        self,
        function: Callable[..., object],
        example: Example,
        sample: Sequence[np.ndarray],
        batched: Sequence[int],
    ) -> None:
        self._function, self._example = function, example
        self._sample, self._batched = sample, batched
        self._rows = len(sample[batched[0]])

    def _picked(self, count: int) -> np.ndarray:
        """Row numbers from the last one backwards, so that each row gets other neighbours."""
        return (-1 - np.arange(count)) % self._rows

    def _recorded(self, rows: np.ndarray) -> tuple[Graph, list[np.ndarray]]:
        arrays = [x[rows] if i in self._batched else x for i, x in enumerate(self._sample)]
        return record(self._function, self._example.with_arrays(arrays)).graph, arrays

    def model(self, sizes: Sequence[int]) -> tuple[Lowered, set[str]] | None:
        graph, arrays = self._recorded(np.arange(self._rows))
        results = graph(*arrays)
        has_rows = [result.shape[:1] == (self._rows,) for result in results]
        counts = sorted({*_SMALL_BATCHES, len(self._example.arrays[self._batched[0]])})
        if not all(self._repeats(results, has_rows, count) for count in counts):
            return None
        versions = [lower(graph, self._rows)]
        for size in sizes[1:]:
            versions.append(version := lower(self._recorded(self._picked(size))[0], size))
            pairs = zip(results, has_rows, strict=True)
            shapes = [(size, *y.shape[1:]) if rows else y.shape for y, rows in pairs]
            if version.operators != versions[0].operators:
                return None
            if [like.shape for like in version.outputs] != shapes:
                return None
        model = _generalised(versions, sizes, f"input{self._batched[0]}")
        names = {f"output{i}" for i, rows in enumerate(has_rows) if rows}
        return (model, names | {f"input{i}" for i in self._batched}) if model and names else None

    def _repeats(self, results: Sequence[np.ndarray], has_rows: Sequence[bool], count: int) -> bool:
        """Whether a batch of `count` rows gives the `results` that those rows had in the sample."""
        picked = self._picked(count)
        graph, arrays = self._recorded(picked)
        for again, result, rows in zip(graph(*arrays), results, has_rows, strict=True):
            wanted = result[picked] if rows else result
            if count == 1:  # `np.squeeze` drops a batch axis of length 1, which the model keeps
                again, wanted = np.ravel(again), np.ravel(wanted)
            if not _agree(again, wanted):
                return False
        return True


def _agree(result: np.ndarray, wanted: np.ndarray) -> bool:
    """Up to rounding, which the number of rows may change."""
    if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
        return False
    if wanted.dtype.kind != "f":
        return np.array_equal(result, wanted)
    tolerance = np.sqrt(np.finfo(wanted.dtype).eps)
    scale = np.max(np.abs(wanted), initial=0, where=np.isfinite(wanted))
    return np.allclose(result, wanted, tolerance, tolerance * scale, equal_nan=True)


def _generalised(versions: list[Lowered], sizes: Sequence[int], source: str) -> Lowered | None:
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
