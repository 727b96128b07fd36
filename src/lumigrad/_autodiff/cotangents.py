"""The sum of the cotangents that reach one value."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from .. import _primitives as P
from .._core import Typed, Value, zeros
from .._primitives.accumulation import accumulator

# A value, a RegionCotangent, an IndexedCotangent, a list of those, or None for zero.
CotangentPart: TypeAlias = Any


class Cotangent:
    """A sum of cotangents. Sparse terms are kept as a list and made dense once. Padding each to the
    full shape would make a loop over elements, or over the entries of a flat vector, quadratic."""

    __slots__ = ("_dense", "_indexed", "_like", "_regions")

    def __init__(self, like: Typed) -> None:
        self._like = like
        self._dense: Value | None = None
        self._regions: dict[P.Region, Value] = {}
        self._indexed: list[P.IndexedCotangent] = []

    def add(self, part: CotangentPart) -> None:
        """`part` is a value, a sparse cotangent, or a list of those."""
        if type(part) is list:
            for item in filter(lambda item: item is not None, part):
                self.add(item)
        elif type(part) is P.RegionCotangent:
            self._regions[part.region] = P.add_tangents(self._regions.get(part.region), part.value)
        elif type(part) is P.IndexedCotangent:
            self._indexed.append(part)
        else:
            self._dense = P.add_tangents(self._dense, part)

    def take_indexed(
        self, wanted: Callable[[P.IndexedCotangent], bool]
    ) -> list[P.IndexedCotangent]:
        """Remove these parts from the sum."""
        taken = list(filter(wanted, self._indexed))
        self._indexed = [part for part in self._indexed if not wanted(part)]
        return taken

    def dense(self) -> Value:
        total = self._dense
        if len(self._regions) == 1 and total is not None:
            ((region, value),) = self._regions.items()
            total = P.update_region(total, P.add(P.take_region(total, region), value), region)
        elif self._regions:
            pieces = list(self._regions.values())
            total = P.add_tangents(total, P.assemble(self._like.shape, list(self._regions), pieces))
        for indices, value in self._merged():
            total = _scattered(zeros(self._like) if total is None else total, value, indices)
        return total

    def _merged(self) -> list[P.IndexedCotangent]:
        """The indexed parts, with many of one shape stacked into one scatter."""
        by_shape: dict[Hashable, list[P.IndexedCotangent]] = {}
        for part in self._indexed:
            by_shape.setdefault((len(part.indices), part.value.shape), []).append(part)
        merged = []
        for parts in by_shape.values():
            if len(parts) > 8:
                columns = zip(*[part.indices for part in parts], strict=True)
                values = P.stack([part.value for part in parts])
                parts = [P.IndexedCotangent(tuple(map(P.stack, columns)), values)]
            merged += parts
        return merged


def _scattered(total: Value, value: Value, indices: Sequence[Value]) -> Value:
    count, slots = math.prod(indices[0].shape), math.prod(total.shape[: len(indices)])
    # How many terms land on one element depends on the indices. Assume an even share, but at least
    # a 256th of all terms.
    dtype = accumulator(total.dtype, count // min(max(slots, 1), 256))
    return P.cast(
        P.scatter("add", P.cast(total, dtype), P.cast(value, dtype), indices), total.dtype
    )


def densified(part: CotangentPart, like: Typed) -> Value:
    """One cotangent, which may be None or sparse, as a plain value."""
    total = Cotangent(like)
    total.add(part)
    return P.instantiate(total.dense(), like)


def conjugated(parts: Iterable[CotangentPart]) -> list[CotangentPart]:
    """Cotangents, which may be None or sparse, with the complex ones conjugated."""

    def one(part: CotangentPart) -> CotangentPart:
        if type(part) in (P.RegionCotangent, P.IndexedCotangent):
            return part._replace(value=P.conjugate(part.value))
        return None if part is None else P.conjugate(part)

    return list(map(one, parts))
