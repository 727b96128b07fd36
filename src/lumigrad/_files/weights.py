"""Filling a model from named weights: a PyTorch state dict, a mapping, or one of our own files."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

import numpy as np

from .._core import trees
from .._core.errors import ArgumentTypeError
from .._core.typing import FilePath, Tree, TreeT
from .._devices import get_device
from .._numpy_api import is_resident
from .container import FileError
from .naming import leaves_by_name, memory_key
from .sources import read_source

StateT = TypeVar("StateT")
Rename = Mapping[str, str | None] | Callable[[str], str | None]
MOST_NAMES_SHOWN = 8

_RECURRENT = re.compile(r"((?:weight|bias)_(?:ih|hh))(?:_l(\d+)(_reverse)?)?")
_PARAMETRIZED = re.compile(r"parametrizations\.(\w+)\.original([01])$")


def load_weights(
    path: FilePath | Mapping[str, object],
    params: TreeT,
    state: StateT,
    *,
    rename: Rename | None = None,
    skip: Iterable[str] = (),
) -> tuple[TreeT, StateT]:
    """Fill a model's parameters and state from named weights.

    A position such as `0` also matches `layer_0`, and the names in PyTorch's recurrent modules and
    weight norm match our layers'. An entry that is missing, extra or misshapen raises an error,
    unless it is skipped.

    Args:
        path: A mapping such as a PyTorch `state_dict`, a safetensors file of one, a checkpoint, or
            a file in which `lg.save` put parameters, alone or with their state.
        params: The model's parameters, as `lg.setup` gives them.
        state: The model's state, which takes such entries as running statistics.
        rename: Maps the file's names, or their dotted prefixes, to the model's. It may be a
            function of the whole name. A name that maps to None is left out.
        skip: Dotted paths, spelled as in the file or as in the model, under which entries keep
            their values.

    Returns:
        Filled copies of `params` and `state`, in the model's dtypes.

    Example:
        >>> weights = {"fc.weight": np.ones((2, 3)), "fc.bias": np.ones(2)}
        >>> params, state = lg.setup(nn.Chain(head=nn.Dense(3, 2)))
        >>> params, state = lg.load_weights(weights, params, state, rename={"fc": "head"})
        >>> print(params.head.bias)
        [1. 1.]
    """
    if not (rename is None or callable(rename) or isinstance(rename, Mapping)):
        raise ArgumentTypeError(
            f"load_weights: rename must be a dict such as {{'fc': 'head'}} or a function of a "
            f"name, got {rename!r}."
        )
    label, tensors, sections = read_source(path)
    filled = trees.map_leaves(_copied, (params, state))
    # Flags, counters and random keys are not weights, so a file need not have them.
    optional = _targets(filled[1])
    required = _targets(filled[0]) | {n: a for n, a in optional.items() if a.dtype.kind in "fc"}
    targets = optional | required
    by_position = {_positional(name): name for name in targets}
    skipped = [_positional(prefix) for prefix in ([skip] if isinstance(skip, str) else skip or ())]

    def model_name(name: str) -> str:
        if name in targets:
            return name
        spellings = map(_positional, _spellings(name))
        return next((by_position[other] for other in spellings if other in by_position), name)

    def is_skipped(name: str) -> bool:
        return any(_is_under(_positional(name), prefix) for prefix in skipped)

    def new_name(original: str) -> str | None:
        """`rename` and `skip` may spell a name with its section, such as `params.`, or without."""
        renamed, section = _renamed(original, rename), sections.get(original, "")
        if renamed is None or not section or renamed in targets:
            return renamed
        within = renamed.removeprefix(section)
        return _renamed(within, rename) if renamed == original else within

    problems: dict[str, list[str]] = {"missing": [], "extra": [], "misshapen": [], "clashing": []}
    sources: dict[object, str] = {}
    kept = {name for name in targets if is_skipped(name)}
    for original, tensor in tensors.items():
        renamed = new_name(original)
        if renamed is None or original.rpartition(".")[2] == "num_batches_tracked":
            continue
        name = model_name(renamed)
        if any(
            map(is_skipped, (original, original.removeprefix(sections.get(original, "")), name))
        ):
            kept.add(name)
        elif name not in targets:
            problems["extra"].append(original)
        elif tensor.shape != targets[name].shape:
            kept.add(name)
            problems["misshapen"].append(
                f"{original} is {tensor.shape} where {name} is {targets[name].shape}"
            )
        elif tensor.dtype.kind == "c" and targets[name].dtype.kind != "c":
            kept.add(name)
            problems["misshapen"].append(f"{original} is complex where {name} is real")
        else:
            first = sources.setdefault(memory_key(targets[name]), original)
            if first != original and tensors[first].tobytes() != tensor.tobytes():
                problems["clashing"].append(f"{first} and {original} differ but fill one entry")
            targets[name][...] = tensor
    problems["missing"] = [
        name
        for name, target in required.items()
        if name not in kept and memory_key(target) not in sources
    ]
    if any(problems.values()):
        listed = "; ".join(f"{kind}: {_brief(names)}" for kind, names in problems.items() if names)
        raise FileError(
            f"load_weights: {label} does not fit the model ({listed}). "
            "Map names with rename=, or leave entries out with skip=."
        )
    return trees.map_leaves(_on_device_of, filled, (params, state))


def _copied(leaf: Tree) -> Tree:
    is_array = isinstance(leaf, np.ndarray | np.generic) or is_resident(leaf)
    return np.array(leaf, order="C") if is_array else leaf


def _on_device_of(filled: Tree, original: Tree) -> Tree:
    return get_device(original)(filled) if is_resident(original) else filled


def _targets(tree: Tree) -> dict[str, np.ndarray]:
    return {
        name: leaf for name, leaf in leaves_by_name(tree).items() if isinstance(leaf, np.ndarray)
    }


def _positional(name: str) -> str:
    """`name` with each `layer_3` written as `3`."""
    parts = [(part, part.removeprefix("layer_")) for part in name.split(".")]
    return ".".join(number if number.isdecimal() else part for part, number in parts)


def _spellings(name: str) -> Iterator[str]:
    """The names that an entry of PyTorch's may have here, its own first. Our recurrent and wrapping
    layers keep in a child what PyTorch's modules keep themselves."""
    yield name
    name = _PARAMETRIZED.sub(lambda found: f"{found[1]}_{'gv'[int(found[2])]}", name)
    module, dot, entry = name.rpartition(".")
    prefix, recurrent = module + dot, _RECURRENT.fullmatch(entry)
    if recurrent is None:
        yield f"{prefix}layer.{entry}"
        return
    entry, level = recurrent[1], recurrent[2] or "0"
    cell = "backward_cell" if recurrent[3] else "cell"
    yield f"{prefix}{level}.{cell}.{entry}"
    if level == "0":
        yield f"{prefix}{cell}.{entry}"
        if cell == "cell":
            yield prefix + entry


def _is_under(name: str, prefix: str) -> bool:
    return f"{name}.".startswith(f"{prefix.rstrip('.')}.")


def _renamed(name: str, rename: Rename | None) -> str | None:
    if callable(rename):
        return rename(name)
    matches = [prefix for prefix in rename or () if _is_under(name, prefix)]
    if rename is None or not matches:
        return name
    prefix = max(matches, key=len)
    replacement = rename[prefix]
    if replacement is None:
        return None
    return (replacement.rstrip(".") + name.removeprefix(prefix.rstrip("."))).lstrip(".")


def _brief(names: list[str]) -> str:
    more = len(names) - MOST_NAMES_SHOWN
    return ", ".join(names[:MOST_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
