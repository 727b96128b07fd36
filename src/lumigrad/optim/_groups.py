"""Parameter groups: a rule of its own for the entries that each pattern picks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from .._core import trees
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.typing import Params, Tree, TreeT
from ._entries import ByEntry, Entries, Entry, list_names
from ._optimizer import Optimizer, Step, check_optimizer, is_built_in, parts_of


@dataclass(frozen=True, repr=False)
class Groups(Optimizer):
    """What `groups` returns. Its state maps each pattern to the state of its rule."""

    patterns: tuple[str, ...]
    rules: tuple[Optimizer, ...]

    def __repr__(self) -> str:
        return f"groups({dict(zip(self.patterns, self.rules, strict=True))})"

    def init(self, params: Params) -> dict[str, Tree]:
        entries = Entries.of(params)
        arrays = entries.split(params, "groups: the parameters")
        return {
            pattern: rule.init(own.join(arrays)) for pattern, rule, own in self._groups(entries)
        }

    def update(
        self, grads: TreeT, opt_state: Tree, params: Params, step: Step
    ) -> tuple[TreeT, Tree]:
        if not isinstance(opt_state, Mapping) or set(opt_state) != set(self.patterns):
            raise ArgumentTypeError(
                f"groups: expected a state for each of {list(self.patterns)}, as init(params) "
                f"makes, got {trees.flatten(opt_state)[1]}."
            )
        entries = Entries.of(params)
        arrays = entries.split(params, "groups: the parameters")
        gradients = entries.split(grads, "groups: the gradients")
        updates, states = ByEntry(), {}
        for pattern, rule, own in self._groups(entries):
            changes, states[pattern] = rule.update(
                own.join(gradients), opt_state[pattern], own.join(arrays), step
            )
            updates |= own.split(changes, f"{type(rule).__name__}.update: the updates")
        return entries.join(updates), states

    def _groups(self, entries: Entries) -> Iterator[tuple[str, Optimizer, Entries]]:
        """Each pattern and its rule, with the entries of the tree that the rule is given."""
        rest = entries.all
        for pattern, rule in zip(self.patterns, self.rules, strict=True):
            matching = set(entries.matching(pattern, "groups"))
            own = [entry for entry in rest if entry in matching]
            if not own:
                raise ArgumentError(
                    f"groups: the pattern {pattern!r} gets no entry, since earlier patterns take "
                    "all that it matches. The first match counts, so put narrow patterns first."
                )
            rest = [entry for entry in rest if entry not in matching]
            yield pattern, rule, _layout_for(rule, entries, own)
        if rest:
            raise ArgumentError(
                f"groups: no pattern matches {list_names(rest)}. Every entry needs a group, even a "
                'frozen one: end with the pattern "*".'
            )


def _layout_for(rule: Optimizer, entries: Entries, own: list[Entry]) -> Entries:
    """The form in which a group's optimiser gets its entries.

    A built-in one gets a dict of arrays, which needs no copies. Two kinds get a subtree instead: a
    user's optimiser, which may do arithmetic on a ComponentArray, and nested groups, which need all
    names of a tied entry.
    """
    if not is_built_in(rule) or any(isinstance(part, Groups) for part in parts_of(rule)):
        return entries.as_subtree({entry.name for entry in own})
    return entries.as_dict(own)


def groups(rules: Mapping[str, Optimizer]) -> Optimizer:
    """An optimiser in which the rule of the first matching pattern updates each entry.

    Args:
        rules: Maps patterns to optimisers. A pattern is matched by `fnmatch` against the dotted
            path of an entry, and of each group that holds it. Every entry needs a pattern, and
            every pattern an entry. A tied entry goes by the first that fits any of its names.

    Returns:
        An optimiser, whose state maps each pattern to the state of its rule. A rule sees only its
        own entries, so `ClipNorm` inside a group takes the norm of that group.

    Example:
        >>> optimizer = optim.groups({"bias": optim.SGD(1.0), "*": optim.SGD(0.5)})
        >>> params = {"weight": np.ones(2), "bias": np.ones(1)}
        >>> optimizer.update(params, optimizer.init(params), params, 0)[0]
        {'weight': array([-0.5, -0.5]), 'bias': array([-1.])}
    """
    if not (isinstance(rules, Mapping) and rules and all(isinstance(key, str) for key in rules)):
        raise ArgumentTypeError(
            "groups: expected a dict from patterns to optimisers, such as "
            f'{{"*.bias": optim.Adam(), "*": optim.AdamW()}}, got {rules!r}.'
        )
    for pattern, rule in rules.items():
        check_optimizer(rule, f"groups: {pattern!r}")
    return Groups(tuple(rules), tuple(rules.values()))
