"""Reading a checkpoint, and making sure that it is one for this model and optimiser."""

from __future__ import annotations

from collections.abc import Hashable
from types import UnionType

import numpy as np

from .._autodiff.boundary import Layout
from .._components import ComponentArray
from .._core import trees
from .._core.typing import FilePath, Tree
from .._devices import cpu_device
from .._files import (
    Document,
    FileError,
    file_name,
    leaves_by_name,
    memory_key,
    read_document,
    write_document,
)
from .._numpy_api import is_resident
from ..optim import Optimizer
from .count_groups import Partition, untrained_group
from .frames import Names
from .freezing import Ranges
from .optimizers import kind_of
from .packing import Packed, pack
from .variables import Variables

PARTS = ("params", "state", "opt_state", "step")
COUNT_GROUPS = "cohorts"  # the name of an optional note
AVERAGE = "averaged_params"  # a fifth part, if an average is kept
# The notes that every checkpoint has, with their types.
NOTES: dict[str, type | UnionType] = {
    "skipped": int,
    "optimizer": str,
    "adjusted": dict,
    "frozen": tuple | None,
    "first": dict,
}


def outline(tree: Tree) -> dict[str, str]:
    """The dtype and shape of each array by dotted path, and what it is tied to."""
    found: dict[str, str] = {}
    first_names: dict[Hashable, str] = {}
    if any(map(is_resident, trees.leaves(tree))):
        tree = cpu_device()(tree)
    for name, leaf in leaves_by_name(tree).items():
        is_array = isinstance(leaf, np.ndarray | np.generic)
        found[name] = f"{leaf.dtype} {leaf.shape}" if is_array else f"a {type(leaf).__name__}"
        if isinstance(leaf, np.ndarray) and leaf.size:
            first = first_names.setdefault(memory_key(leaf), name)
            found[name] += "" if first == name else f" tied to {first}"
    return found


def count_group_notes(partition: Partition, current: Variables) -> list[tuple[Ranges, object]]:
    return list(zip(partition.count_groups, current.count_groups.snapshot(), strict=True))


def split_count_groups(notes: list[tuple[Ranges, object]]) -> tuple[tuple[Ranges, ...], Packed]:
    """The inverse of `count_group_notes`."""
    return tuple(row[0] for row in notes), pack(tuple(row[1] for row in notes), "count_groups")


def write_checkpoint(path: FilePath, document: Document) -> None:
    """A reader of format version 1 would pass over the optional notes, and train on differently."""
    has_options = any(note for name, note in document.notes.items() if name not in NOTES)
    write_document(path, document, 2 if has_options or AVERAGE in document.tree else 1)


class Checkpoint:
    """A file that `TrainState.save` wrote."""

    def __init__(self, path: FilePath) -> None:
        self.parts, self.notes = read_document(path)
        self._name = file_name(path)
        if not (
            isinstance(self.parts, dict)
            and isinstance(self.notes, dict)
            and tuple(self.parts) in (PARTS, (*PARTS, AVERAGE))
            and _are_numbers(self.notes.get("by_path", {}))
            and all(isinstance(self.notes.get(name, ...), kind) for name, kind in NOTES.items())
            and all(_is_count(count) for count in (self.parts["step"], self.notes["skipped"]))
        ):
            raise FileError(
                f"restore: {self._name} is a foreign file, not a checkpoint from TrainState.save. "
                "Read it with lg.load or lg.load_weights, and assign ts.params and ts.state."
            )

    def params(self, own: Packed, part: str = "params") -> Packed:
        """The parameters, or their AVERAGE. If the file has none, that starts from them."""
        tree = self.parts.get(part, self.parts["params"])
        self._require("model", part, outline(tree), outline(own.snapshot()))
        saved = pack(tree, "params")
        if _layouts_of(saved.layout.structure) != _layouts_of(own.layout.structure):
            raise self.refusal("model", "its parameters are in another order or nesting")
        return Packed(saved.values, own.layout)

    def columns(self) -> list[tuple[str, Names]] | None:
        """The place and the column names of each data frame of training. Older files have none."""
        saved = self.notes.get("columns")
        if saved is None or (isinstance(saved, list) and all(map(_is_named_frame, saved))):
            return saved
        raise FileError(f"restore: {self._name} is damaged: its column names cannot be read.")

    def require_optimizer(self, optimizer: Optimizer) -> None:
        if self.notes["optimizer"] != kind_of(optimizer):
            reason = f"it was saved with {self.notes['optimizer']}, not {kind_of(optimizer)}"
            raise self.refusal("optimiser", reason)

    def state(self, part: str, own: Packed, first: dict[str, dict[str, str]]) -> Packed:
        """The "state" or "opt_state". Steps can change its structure, so it is enough that the
        two runs began alike. `first` holds the outlines with which this one began."""
        tree = self.parts[part]
        if self.notes["first"].get(part) != first[part]:
            owner = "model" if part == "state" else "optimiser"
            self._require(owner, part, outline(tree), outline(own.snapshot()))
        return _in_own_classes(pack(tree, part), own)

    def count_groups(
        self, params: Packed, optimizer: Optimizer, frozen: Ranges
    ) -> tuple[tuple[Ranges, ...], Packed]:
        """The ranges of each count group, and the groups' own counts and states."""
        saved = self.notes.get(COUNT_GROUPS)
        if saved is None:  # The first release kept one count for all.
            saved = untrained_group(optimizer, params, self.parts["opt_state"], frozen)
        return split_count_groups(saved)

    def _require(self, owner: str, part: str, saved: dict[str, str], own: dict[str, str]) -> None:
        for path in own | saved:
            if saved.get(path) != own.get(path):
                there, here = saved.get(path, "absent"), own.get(path, "absent")
                name = f"{part}.{path}".rstrip(".")
                raise self.refusal(owner, f"{name} is {there} in the file and {here} here")

    def refusal(self, owner: str, reason: str) -> FileError:
        return FileError(
            f"restore: {self._name} is a checkpoint for another {owner}: {reason}. Build the "
            "TrainState as when it was saved, or take what fits from lg.load(path)."
        )


def _is_named_frame(note: object) -> bool:
    match note:
        case (str(), tuple() as names):
            return all(isinstance(name, str) for name in names)
    return False


def _are_numbers(note: object) -> bool:
    return isinstance(note, dict) and all(type(value) in (int, float) for value in note.values())


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**62


def _layouts_of(structure: trees.Structure) -> object:
    """A structure's names and flat layouts, without the classes of its containers."""
    flat = structure.extra if structure.kind is ComponentArray else structure.kind is None
    return flat, [(name, _layouts_of(child)) for name, child in structure.named_children()]


def _in_own_classes(saved: Packed, own: Packed) -> Packed:
    """A class that was defined inside a function is loaded as a stand-in, without its methods."""
    structure = own.layout.structure
    if _layouts_of(saved.layout.structure) != _layouts_of(structure):
        return saved
    return Packed(saved.values, Layout(structure, saved.layout.slots, saved.layout.types))
