"""Custom functions and rules that run on plain arrays, as host calls."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .. import _primitives as P
from .._core import (
    ArrayType,
    Tangents,
    Tracer,
    Value,
    active,
    active_tape,
    is_differentiable,
    is_tracing,
    peek,
)
from .._core.errors import TraceError
from .._core.typing import Tree
from .._primitives.host import host_call, untraced
from .boundary import Layout, extract_values, is_array
from .calls import protected
from .cotangents import CotangentPart, densified
from .custom_call import Backward, CustomRules
from .invocation import Invocation
from .lists import cut, pick, place, present

# How many calls of `fwd` keep their residuals until `bwd` comes. Older ones run `fwd` again.
_KEPT_RESIDUALS = 1024


class KnownResults(dict[Hashable, Layout]):
    """The forms of a function's latest results, by the form of its arguments."""

    def remember(self, key: Hashable, result: Layout) -> None:
        self.pop(key, None)
        self[key] = result
        if len(self) > 16:
            del self[next(iter(self))]


class OpaqueInvocation(Invocation):
    def __init__(self, known: KnownResults, *invocation: Any) -> None:
        super().__init__(*invocation)
        self._known = known
        layout = self.arguments
        self._key = (layout.structure, layout.types, repr(layout.slots))
        self._residuals: dict[bytes, Tree] = {}
        self._latest: tuple[bytes, Tree] = (b"", None)

    def run(self) -> Tree:
        if is_tracing():
            return super().run()
        outputs = self.evaluate(*self.operands)
        assert self.result is not None
        return self.result.rebuild(outputs)

    def accept(self, result: Tree) -> list[Value]:
        outputs = super().accept(result)
        assert self.result is not None
        self.result = self.result.strong()
        return outputs

    def _call(
        self,
        function: Callable[..., Sequence[Value]],
        operands: Sequence[Value],
        types: Callable[[Layout], Sequence[ArrayType]],
    ) -> list[Value]:
        """`function` of plain arrays, now if possible and else as a host call. The operands start
        with the user's arguments, and `types` gives the outputs' from the result's layout."""
        if (
            active.body is None
            and not active_tape()
            and not any(isinstance(x, Tracer) for x in operands)
        ):
            with untraced():
                outputs = list(function(*operands))
            assert self.result is not None
            self._known.remember(self._key, self.result)
            return outputs
        if self.result is None:
            self._find_result(operands[: len(self.operands)])
        assert self.result is not None
        return host_call(function, operands, types(self.result), self.name)

    def _find_result(self, operands: Sequence[Value]) -> None:
        real = [peek(operand) for operand in operands]
        if all(present(real)):
            with untraced():
                super().evaluate(*real)
        elif self._key in self._known:
            self.result = self._known[self._key]
        else:
            pairs = zip(real, operands, strict=True)
            try:
                with untraced():
                    super().evaluate(*[_sample(like) if x is None else x for x, like in pairs])
            except Exception as error:
                raise TraceError(
                    f"{self.name}: a control-flow body has no real values, so this opaque function "
                    f"was tried on made-up ones to learn its result's shape, and raised {error!r}. "
                    "Call it once beforehand, on real arguments of the same shapes and dtypes."
                ) from error

    def value_rules(self) -> CustomRules:
        rules = super().value_rules()
        return rules._replace(vjp=self._transposed_jvp) if "jvp" in self.rules else rules

    def evaluate(self, *operands: Value) -> list[Value]:
        return self._call(super().evaluate, operands, lambda result: result.types)

    def _dense_jvp(
        self, primals: list[Value], tangents: Tangents
    ) -> tuple[list[Value], list[Value]]:
        outputs, out_tangents = super().jvp(primals, tangents)
        return outputs, list(map(P.instantiate, out_tangents, outputs))

    def jvp(self, primals: list[Value], tangents: Tangents) -> tuple[list[Value], Tangents]:
        given = present(tangents)

        def both(*arrays: Value) -> list[Value]:
            operands, seeds = cut(arrays, len(primals))
            outputs, out_tangents = self._dense_jvp(operands, place(seeds, given))
            return [*outputs, *out_tangents]

        results = self._call(both, [*primals, *pick(tangents, given)], lambda r: r.types * 2)
        outputs, out_tangents = cut(results, len(results) // 2)
        return outputs, [
            tangent if is_differentiable(tangent.dtype) else None for tangent in out_tangents
        ]

    def _pullback(
        self, transposed: Callable[[list[Value], list[Value]], Sequence[CotangentPart]]
    ) -> Backward:
        """A backward function whose residuals are the operands."""
        types = self.arguments.types

        def dense(*arrays: Value) -> list[Value]:
            return list(map(densified, transposed(*cut(arrays, len(types))), types))

        return lambda primals, seeds: self._call(dense, [*primals, *seeds], lambda _: types)

    def _transposed_jvp(self, primals: list[Value]) -> tuple[list[Value], list[Value], Backward]:
        """Reverse mode from a forward rule that cannot be traced: one call for each element."""

        def transposed(operands: list[Value], seeds: list[Value]) -> list[Value]:
            results = [np.zeros(x.shape, x.dtype) for x in operands]
            for position, result in enumerate(results):
                for index in np.ndindex(result.shape) if is_differentiable(result.dtype) else ():
                    for direction in (1, 1j) if result.dtype.kind == "c" else (1,):
                        unit = np.zeros_like(result)
                        unit[index] = direction
                        tangents = [unit if i == position else None for i in range(len(operands))]
                        out_tangents = self._dense_jvp(operands, tangents)[1]
                        result[index] += direction * sum(map(np.vdot, out_tangents, seeds)).real
            return results

        return self.evaluate(*primals), primals, self._pullback(transposed)

    def vjp(self, primals: list[Value]) -> tuple[list[Value], list[Value], Backward]:
        # Residuals may be any Python objects, so they stay here, filed under their operands.
        def forward(*operands: Value) -> list[Value]:
            outputs, kept = self.forward(operands)
            self._residuals[_digest(operands)] = _with_copies(kept)
            if len(self._residuals) > _KEPT_RESIDUALS:
                del self._residuals[next(iter(self._residuals))]
            return outputs

        def transposed(operands: list[Value], seeds: list[Value]) -> list[CotangentPart]:
            key, latest = _digest(operands), self._latest
            kept = self._residuals.pop(key, latest[1] if latest[0] == key else None)
            if kept is None:
                kept = self.forward(operands)[1]
            self._latest = key, kept
            return self.backward(protected(kept), seeds)

        return self._call(forward, primals, lambda r: r.types), primals, self._pullback(transposed)


def _with_copies(tree: Tree) -> Tree:
    """`tree` with copies of its arrays: code outside may reuse a buffer on its next call."""
    values, layout = extract_values(
        tree, "the residuals", lambda leaf: type(leaf) is np.ndarray and is_array(leaf)
    )
    return layout.rebuild(values)


def _digest(arrays: Sequence[Value]) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for array in arrays:
        digest.update(array.tobytes())
    return digest.digest()


def _sample(like: Value) -> np.ndarray:
    """Values that few functions refuse: between 0 and 1, and positive definite if square."""
    if like.dtype.kind not in "fc":
        return np.zeros(like.shape, like.dtype)
    if len(like.shape) > 1 and like.shape[-1] == like.shape[-2]:
        matrix = 0.25 + np.diag(np.linspace(0.25, 0.5, like.shape[-1]))
        return np.broadcast_to(matrix, like.shape).astype(like.dtype)
    return np.linspace(0.25, 0.75, like.size, dtype=like.dtype).reshape(like.shape)
