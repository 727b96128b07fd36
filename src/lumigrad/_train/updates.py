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
from .cohorts import Partition, update_cohorts
from .optimizers import call_update, is_self_contained
from .packing import Packed, choose, chosen, pack
from .variables import Variables

# From this many parameters on, an eager step compiles its update, in which NumPy would pass over
# them some twenty times. For fewer, compiling would take longer than a thousand steps gain.
FEWEST_COMPILED = 1 << 15


@dataclass(frozen=True)
class Rule:
    """An optimiser, whose numbers are placeholders for the hyperparameters, and what it updates."""

    optimizer: Optimizer
    partition: Partition

    def update(self, now: Variables, gradient: list[Value], finite: Value) -> Variables:
        """New parameters and optimiser state. If a traced `finite` is false, they are the old."""
        is_plain = not is_tracing() and not any(isinstance(part, Tracer) for part in gradient)
        is_large = sum([part.size for part in gradient]) >= FEWEST_COMPILED
        # Only our own rules are compiled, so that no code of the user's is ever skipped.
        if not (is_plain and is_large and is_self_contained(self.optimizer)):
            return _update(self, now, gradient, finite)
        nothing = pack(None, "state")
        parts = [part.view() for part in now._replace(state=nothing, average=nothing)]
        new = _compiled_update(self, parts, list(map(np.asarray, gradient)))
        return now._replace(**{name: pack(tree, name) for name, tree in new.items()})


def averaged(now: Variables, decay: float, finite: Value) -> Variables:
    """With the moving average one step nearer to the parameters. Where the two are equal, as they
    are for an entry that has always been frozen, it keeps its bits."""
    values = []
    for old, new in zip(now.average.values, now.params.values, strict=True):
        gap = P.subtract(new, old)
        # Around a parameter that stays zero, the gap would decay into slow subnormal numbers.
        values.append(chosen(finite, unwrap(flushed(wrap(old) + (1 - decay) * wrap(gap))), old))
    return now._replace(average=Packed(values, now.average.layout))


def _update(rule: Rule, now: Variables, gradient: list[Value], finite: Value) -> Variables:
    optimizer = with_hyperparameters(rule.optimizer, now.hyperparameters.tree())
    params, step = now.params, wrap(now.counts.values[0], weak=True)
    if rule.partition.cohorts:
        pieces = rule.partition.trained(params.layout)
        return update_cohorts(optimizer, pieces, now, gradient, finite)
    # Copies would take a tenth of an eager step on a large model.
    tree = Packed.view if is_built_in(optimizer) and not is_tracing() else Packed.tree
    grads = tree(Packed(gradient, params.layout))
    updates, opt_state = call_update(optimizer, grads, tree(now.opt_state), tree(params), step)
    changes = params.layout.match(updates, f"{type(optimizer).__name__}.update: the updates")
    new = Packed(list(map(P.add, params.values, changes)), params.layout)
    return now._replace(
        params=choose(finite, new, params),
        opt_state=choose(finite, pack(opt_state, "the optimiser's state"), now.opt_state),
    )


def _update_trees(rule: Rule, parts: list[object], gradient: list[object]) -> dict[str, object]:
    now = Variables(*[pack(part, "a step") for part in parts])
    then = _update(rule, now, list(map(unwrap, gradient)), np.asarray(True))
    return {name: getattr(then, name).tree() for name in ("params", "opt_state", "cohorts")}


_compiled_update = Tape(_update_trees, "the optimiser's update", static=1)
