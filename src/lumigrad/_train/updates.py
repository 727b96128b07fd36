"""The optimiser's half of a step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .. import _primitives as P
from .._core import Tracer, Value, is_tracing
from .._numpy_api import unwrap, wrap
from .._tape import Tape
from ..optim import Optimizer
from ..optim._elementwise import flushed
from ..optim._hyperparameters import with_hyperparameters
from ..optim._optimizer import is_built_in
from .count_groups import Partition
from .frozen_updates import update_around_frozen
from .optimizers import call_update, is_self_contained
from .packing import Packed, pack, select_packed, select_value
from .variables import Variables

# From this many parameters on, even an eager step compiles its update, since NumPy would pass over
# them some twenty times. For fewer, a thousand steps would not repay the compilation.
FEWEST_COMPILED = 1 << 15


@dataclass(frozen=True)
class UpdateRule:
    """An optimiser, and which parameters it updates. The optimiser's numbers are placeholders, and
    the true ones are among the Variables."""

    optimizer: Optimizer
    partition: Partition

    def update(self, current: Variables, gradient: list[Value], finite: Value) -> Variables:
        """New parameters and optimiser state. If a traced `finite` is false, they are the old."""
        is_plain = not is_tracing() and not any(isinstance(part, Tracer) for part in gradient)
        is_large = sum([part.size for part in gradient]) >= FEWEST_COMPILED
        # Only our own rules are compiled, so that no code of the user's is ever skipped.
        if not (is_plain and is_large and is_self_contained(self.optimizer)):
            return _update(self, current, gradient, finite)
        nothing = pack(None, "state")
        parts = [part.view() for part in current._replace(state=nothing, average=nothing)]
        new = _compiled_update(self, parts, list(map(np.asarray, gradient)))
        return current._replace(**{name: pack(tree, name) for name, tree in new.items()})


def averaged(current: Variables, decay: float, finite: Value) -> Variables:
    """With the moving average one step nearer to the parameters. Where the two are equal, as they
    are for an entry that has always been frozen, it keeps its bits."""
    values = []
    for old, new in zip(current.average.values, current.params.values, strict=True):
        gap = P.subtract(new, old)
        # Around a parameter that stays zero, the gap would decay into slow subnormal numbers.
        moved = unwrap(flushed(wrap(old) + (1 - decay) * wrap(gap)))
        values.append(select_value(finite, moved, old))
    return current._replace(average=Packed(values, current.average.layout))


def _update(
    rule: UpdateRule, current: Variables, gradient: list[Value], finite: Value
) -> Variables:
    optimizer = with_hyperparameters(rule.optimizer, current.hyperparameters.tree())
    params, step = current.params, wrap(current.counts.values[0], weak=True)
    if rule.partition.count_groups:
        return update_around_frozen(optimizer, rule.partition, current, gradient, finite)
    # Our rules never write to their arguments. Copies would take a tenth of a large eager step.
    tree = Packed.view if is_built_in(optimizer) and not is_tracing() else Packed.tree
    grads = tree(Packed(gradient, params.layout))
    updates, opt_state = call_update(optimizer, grads, tree(current.opt_state), tree(params), step)
    changes = params.layout.match(updates, f"{type(optimizer).__name__}.update: the updates")
    new = Packed(list(map(P.add, params.values, changes)), params.layout)
    state = select_packed(finite, pack(opt_state, "the optimiser's state"), current.opt_state)
    return current._replace(params=select_packed(finite, new, params), opt_state=state)


def _update_trees(
    rule: UpdateRule, parts: list[object], gradient: list[object]
) -> dict[str, object]:
    """`_update` on trees of arrays, which is what a tape takes."""
    current = Variables(*[pack(part, "a step") for part in parts])
    updated = _update(rule, current, list(map(unwrap, gradient)), np.asarray(True))
    return {name: getattr(updated, name).tree() for name in ("params", "opt_state", "count_groups")}


_compiled_update = Tape(_update_trees, "the optimiser's update", static=1)
