"""What the ranks have in common: their first variables, and the state after each step."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from ... import _primitives as P
from ... import random
from ..._autodiff.boundary import Kind, Layout, Static
from ..._core import Value
from ..._core.errors import ArgumentError
from ..._primitives.host import untraced
from ..checkpoints import outline
from ..optimizers import kind_of
from ..packing import Packed
from ..step import Stepper
from ..variables import Variables
from .failures import uninterrupted
from .ranks import Ranks

# State under this name belongs to a rank's own rows, as a recurrent layer's hidden state does.
PRIVATE = "carry"


class SharedState:
    """Finds the part of a state that is the same on all ranks. `places` and `keys` are the indices
    of its values and of its random keys. Ranks compare their `signature`, a checksum of the
    `outline`."""

    def __init__(self, layout: Layout) -> None:
        self.places: list[int] = []
        self.keys: list[int] = []
        self.outline: dict[str, str] = {}
        types = enumerate(layout.types)
        for path, slot in zip(layout.structure.paths(), layout.slots, strict=True):
            place, like = next(types) if isinstance(slot, Kind) else (-1, None)
            if PRIVATE in path.split("."):
                continue
            self.outline[f"state.{path}".rstrip(".")] = str(like or _described(slot))
            if like is not None:
                self.places.append(place)
                is_stack = like.shape[-1:] == (2,) and "key" in path
                if like.dtype == np.uint32 and (like.shape == (2,) or is_stack):
                    self.keys.append(place)
        self.signature = zlib.crc32(repr(self.outline).encode())


def _described(slot: Kind | Static) -> str:
    leaf = slot.leaf if isinstance(slot, Static) else slot
    return repr(leaf) if isinstance(leaf, bool | str) else f"a {type(leaf).__name__}"


def with_own_keys(state: Packed, rank: int) -> Packed:
    """`state` with other random keys on each rank. Rank 0 keeps the shared ones."""
    values = list(state.values)
    if rank:
        with untraced():
            mask = random.key(rank) ^ random.fold_in(random.key(0), rank)
        for place in SharedState(state.layout).keys:
            shape = values[place].shape
            values[place] = P.bitwise_xor(values[place], np.broadcast_to(mask, shape))
    return Packed(values, state.layout)


def with_shared_keys(new: Packed, own: Packed, shared: Packed) -> Packed:
    """`new`, with the shared key wherever the objective left this rank's `own` as it was."""
    values = list(new.values)
    pairs = [(a, b) for a, b in zip(own.values, shared.values, strict=True) if a is not b]
    for place in SharedState(new.layout).keys:
        for before, original in pairs:
            key: Value = values[place]
            if key.shape == before.shape:
                same = P.reduce_min(P.equal(key, before), range(key.ndim))
                values[place] = P.select(P.broadcast_to(same, key.shape), original, key)
    return Packed(values, new.layout)


def merged(versions: Sequence[bytes], weights: Sequence[float], like: np.ndarray) -> np.ndarray:
    """The weighted mean of floating values, and otherwise the first. Equal ones keep their bits."""
    arrays = [np.frombuffer(version, like.dtype).reshape(like.shape) for version in versions]
    if like.dtype.kind not in "fc" or len(set(versions)) == 1:
        return arrays[0].copy()
    mean = sum([np.float64(weight) * array for weight, array in zip(weights, arrays, strict=True)])
    return np.asarray(mean, like.dtype)


def checksum(values: Sequence[Value]) -> int:
    total = 0
    for value in values:
        total = zlib.crc32(np.asarray(value).tobytes(), total)
    return total


def require_alike(ranks: Ranks, what: str, facts: Mapping[str, object], fix: str) -> None:
    """Raise on every rank, naming the first of `facts` on which they differ."""
    first, *others = ranks.allgather_uninterrupted(what, dict(facts))
    for rank, other in enumerate(others, start=1):
        for name in first | other:
            if first.get(name) != other.get(name):
                there, here = first.get(name, "absent"), other.get(name, "absent")
                raise ranks.raised_by_all(
                    ArgumentError(
                        f"{what}: the ranks disagree: {name} is {there} on rank 0 and {here} on "
                        f"rank {rank}. {fix}"
                    )
                )


def settings_of(stepper: Stepper, variables: Variables) -> dict[str, object]:
    return {
        "the optimiser": kind_of(stepper.rule.optimizer),
        "the list of hyperparameters": [
            np.asarray(value).item() for value in variables.hyperparameters.values
        ],
        "the frozen range": stepper.rule.partition.frozen,
        "nonfinite": "skip" if stepper.skips_nonfinite else "raise",
        "average": stepper.decay,
    }


def from_root(ranks: Ranks, stepper: Stepper, variables: Variables) -> Variables:
    """Rank 0's parameters, shared state and optimiser state, if all ranks have one model."""
    own = Variables(*[part.owned() for part in variables])
    state = SharedState(own.state.layout)
    params, opt_state = outline(own.params.view()), outline(own.opt_state.view())
    facts = {
        **{f"params.{name}".rstrip("."): text for name, text in params.items()},
        "the order of the parameters": list(params),
        **state.outline,
        "the order of the state": list(state.outline),
        **settings_of(stepper, own),
        **{f"opt_state.{name}".rstrip("."): text for name, text in opt_state.items()},
    }
    shared = [own.state.values[place] for place in state.places]
    with uninterrupted():
        require_alike(ranks, "TrainState", facts, "Give every rank the same model and options.")
        for value in (*own.params.values, *shared, *own.opt_state.values, *own.average.values):
            ranks.broadcast(value)
    return own
