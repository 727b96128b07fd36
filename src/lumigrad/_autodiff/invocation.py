"""One call of a function with custom rules. It turns the rules on trees into rules on values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from .. import _primitives as P
from .._core import Tangents, Value, is_differentiable, is_tracing, trees, type_of
from .._core.errors import ArgumentTypeError, TraceError, mismatch_error
from .._core.typing import Function, Tree
from .._numpy_api import is_numeric
from .boundary import Kind, Layout, Static, extract_values, is_array, value_of
from .calls import as_pair, protected
from .cotangents import CotangentPart
from .custom_call import Backward, CustomRules, custom_call
from .lists import negated, pick
from .one_element import OneElement


class Invocation:
    """`differentiated` says which arguments the rules differentiate."""

    def __init__(
        self,
        function: Function,
        rules: dict[str, Function],
        args: tuple[Tree, ...],
        differentiated: list[bool],
        name: str,
    ) -> None:
        self.function, self.rules, self.differentiated, self.name = (
            function,
            rules,
            differentiated,
            name,
        )
        self._args = args
        self.operands, self.arguments = extract_values(args, name, is_array)
        self.result: Layout | None = None  # from the first function or rule that gives it

    def run(self) -> Tree:
        if not is_tracing():
            return self.function(*protected(self._args))
        outputs = custom_call(self.evaluate, self.value_rules(), self.operands)
        assert self.result is not None
        return self.result.rebuild(outputs)

    def value_rules(self) -> CustomRules:
        if not self.rules:
            return CustomRules(self.name, self._no_rule, None)
        if "jvp" in self.rules:
            return CustomRules(self.name, self.jvp, None)
        return CustomRules(self.name, None, self.vjp)

    def _no_rule(self, *_: object) -> NoReturn:
        raise TraceError(f"{self.name} has no rule yet. Give it one with .defvjp or .defjvp.")

    def accept(self, result: Tree) -> list[Value]:
        """The values of a result, which must be the same for the function and its rules."""
        if self.result is None:
            outputs, self.result = extract_values(result, f"{self.name}: the result")
            return outputs
        what = f"{self.name}: the result"
        pairs = zip(self.result.leaves_of(result, what), self.result.slots, strict=True)
        outputs = [value_of(leaf, what) for leaf, slot in pairs if isinstance(slot, Kind)]
        for position, (output, like) in enumerate(zip(outputs, self.result.types, strict=True)):
            if type_of(output) != like:
                raise mismatch_error(
                    type_of(output),
                    like,
                    f"{self.result.name(position, what)} was {like} and is now {type_of(output)}. "
                    "The function and its rules must give one shape and dtype for all values.",
                )
        return outputs

    def evaluate(self, *operands: Value) -> list[Value]:
        return self.accept(self.function(*self.arguments.rebuild_arguments(operands)))

    def jvp(self, primals: list[Value], tangents: Tangents) -> tuple[list[Value], Tangents]:
        args = self.arguments.rebuild_arguments(primals)
        rest = map(P.instantiate, tangents, primals)
        arg_tangents = self.arguments.structure.unflatten(
            [
                slot.wrap(next(rest)) if isinstance(slot, Kind) else _zero(slot)
                for slot in self.arguments.slots
            ]
        )
        result, tangent = as_pair(
            self.rules["jvp"](
                *pick(args, negated(self.differentiated)),
                tuple(pick(args, self.differentiated)),
                tuple(pick(arg_tangents, self.differentiated)),
            ),
            f"{self.name}: the rule must return (result, tangent)",
        )
        outputs = self.accept(result)
        assert self.result is not None
        return outputs, self.result.match(tangent, f"{self.name}: the rule's tangent")

    def forward(self, primals: Sequence[Value]) -> tuple[list[Value], Tree]:
        """The outputs, and the arguments that `bwd` takes before the cotangent."""
        result, residuals = as_pair(
            self.rules["fwd"](*self.arguments.rebuild_arguments(primals)),
            f"{self.name}: fwd must return (result, residuals)",
        )
        leading = (
            []
            if all(self.differentiated)
            else pick(self.arguments.rebuild_arguments(primals), negated(self.differentiated))
        )
        return self.accept(result), (*leading, residuals)

    def vjp(self, primals: list[Value]) -> tuple[list[Value], list[Value], Backward]:
        outputs, kept = self.forward(primals)
        residuals, layout = extract_values(kept, f"{self.name}: the residuals", is_array)
        return outputs, residuals, lambda saved, seeds: self.backward(layout.rebuild(saved), seeds)

    def backward(self, kept: Tree, seeds: Sequence[Value]) -> list[CotangentPart]:
        assert self.result is not None
        returned = self.rules["bwd"](*kept, self.result.strong().rebuild(seeds))
        count = sum(self.differentiated)
        if not isinstance(returned, tuple | list) or len(returned) != count:
            many = isinstance(returned, tuple | list)
            raise ArgumentTypeError(
                f"{self.name}: bwd must return a tuple with a cotangent or None for each of its "
                f"{count} arguments, got {len(returned) if many else 'one bare value'}. "
                "For one argument, write `return (dx,)`."
            )
        given = iter(returned)
        leaves = [
            leaf
            for structure, wanted in zip(
                self.arguments.structure.children, self.differentiated, strict=True
            )
            for leaf in self._cotangent_leaves(structure, next(given) if wanted else None)
        ]
        numeric = pick(leaves, [isinstance(slot, Kind) for slot in self.arguments.slots])
        return [self._cotangent(position, leaf) for position, leaf in enumerate(numeric)]

    def _cotangent_leaves(self, structure: trees.Structure, tree: Tree) -> list[Tree]:
        """One item for each leaf of `structure`. None stands for zeros at any depth."""
        if tree is None:
            return [None] * len(structure.paths())
        if structure.kind is None or hasattr(structure.kind, "__lumigrad_array__"):
            return [tree]
        shallow = structure._replace(children=(trees.LEAF,) * len(structure.children))
        parts, found = trees.flatten(tree, lambda node: node is not tree)
        order = trees.flatten_like(
            shallow, found.unflatten(range(len(parts))), f"{self.name}: a cotangent from bwd"
        )
        pairs = zip(structure.children, order, strict=True)
        return [
            leaf for child, index in pairs for leaf in self._cotangent_leaves(child, parts[index])
        ]

    def _cotangent(self, position: int, leaf: Tree) -> CotangentPart:
        like = self.arguments.types[position]
        if leaf is None or not is_differentiable(like.dtype):
            return None
        if isinstance(leaf, OneElement) and leaf.shape == like.shape:
            return leaf.as_cotangent(like.dtype)
        return self.arguments.fit(position, leaf, f"{self.name}: the cotangent from bwd")


def _zero(slot: Static) -> Tree:
    return type(slot.leaf)(0) if is_numeric(slot.leaf) else None
