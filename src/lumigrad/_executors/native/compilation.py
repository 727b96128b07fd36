"""Gets each launch its machine code, as an exact or as a general kernel.

An exact kernel has its sizes built in and is the fastest, but compiling it takes as long as running
it thousands of times. A general kernel reads its sizes at run time. Once a graph has been compiled
for a few shapes, further shapes start with general kernels, which they share. A kernel that then
does much work is compiled again in its exact form. Both forms give the same bits, so a result never
depends on what ran before it.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ..._core import Graph
from .kernels import Kernel, general_form
from .linker import Library, load
from .steps import STEP_CYCLES, Launch, LoopStep, Step, bodies
from .target import Target

# The second shape gets exact kernels too, since it is often the last: an epoch's short batch, or
# the validation data.
_MOST_EXACT_SHAPES = 2
# After this much work, a general kernel has lost about the time of compiling an exact one.
HOT_CYCLES = 100_000_000


@dataclass(eq=False)
class CompiledKernel:
    """One kernel's machine code. The library that holds it is freed with the last of its
    kernels."""

    address: int
    library: Library


class KernelCall(NamedTuple):
    """How a launch calls its kernel: the code, the number of work items, and for a general kernel
    the sizes and strides."""

    code: CompiledKernel
    items: int
    numbers: Sequence[int] = ()


@dataclass
class ShapeFamily:
    """What is known of the graphs that differ only in their sizes."""

    shapes: set[int] = field(default_factory=set)
    general: set[CompiledKernel] = field(default_factory=set)  # kept alive for later shapes


_Key = tuple[Target, type, Kernel]
_compiled: weakref.WeakValueDictionary[_Key, CompiledKernel] = weakref.WeakValueDictionary()


@lru_cache(maxsize=128)
def _family(structure: int) -> ShapeFamily:
    return ShapeFamily()


def varying_family(graph: Graph) -> ShapeFamily | None:
    """The graph's family if it should use general kernels, and None if this is one of the family's
    first shapes. Families are told apart by a hash, whose collisions cost only time."""
    variables = [*graph.inputs, *[v for node in graph.nodes for v in node.outputs]]
    types = tuple([(len(variable.shape), variable.dtype) for variable in variables])
    family = _family(hash((types, *[node.primitive.name for node in graph.nodes])))
    shapes = hash(tuple([variable.shape for variable in variables]))
    if len(family.shapes) < _MOST_EXACT_SHAPES:
        family.shapes.add(shapes)
    return None if shapes in family.shapes else family


def _cycles_in_a_call(steps: Sequence[Step], times: int = 1) -> Iterator[tuple[Launch, float]]:
    for step in steps:
        if isinstance(step, Launch):
            yield step, times * (step.cycles + STEP_CYCLES)
        for body in bodies(step):
            yield from _cycles_in_a_call(
                body, times * (step.length if isinstance(step, LoopStep) else 1)
            )


def compile_kernels(
    steps: Sequence[Step], target: Target, family: ShapeFamily | None, calls: int
) -> tuple[dict[Launch, KernelCall], float]:
    """The kernels for a program that will have been called `calls` times, and the number of calls
    after which it should be compiled again. Without a `family`, every kernel is exact."""
    launches: dict[_Key, list[Launch]] = {}
    work: dict[_Key, float] = {}
    for step, cycles in _cycles_in_a_call(steps):
        launches.setdefault(key := (target, type(step.kernel), step.kernel), []).append(step)
        work[key] = work.get(key, 0) + cycles
    # A recompilation also takes the kernels that are nearly hot. Otherwise the table would be
    # rewritten once for each kernel.
    hot_cycles = HOT_CYCLES if calls == 1 else HOT_CYCLES / 4
    chosen: dict[Launch, tuple[_Key, int, Sequence[int]]] = {}
    general: list[_Key] = []
    most_work = 0.0
    for key, alike in launches.items():
        may_share = family and key not in _compiled and work[key] * calls < hot_cycles
        in_order = any(step.in_order for step in alike)
        choice: tuple[_Key, int, Sequence[int]] = key, alike[0].items, ()
        if may_share and (form := general_form(key[2], in_order, target)):
            choice = (target, type(form.kernel), form.kernel), form.items, form.numbers
            general.append(choice[0])
            most_work = max(most_work, work[key] * bool(form.numbers))
        chosen.update(dict.fromkeys(alike, choice))
    code = _code_of(list(dict.fromkeys([key for key, _, _ in chosen.values()])), target)
    kernel_calls = {
        step: KernelCall(code[key], items, numbers)
        for step, (key, items, numbers) in chosen.items()
    }
    if family:
        family.general.update(code[key] for key in general)
    return kernel_calls, HOT_CYCLES / most_work if most_work else math.inf


def _code_of(keys: Sequence[_Key], target: Target) -> dict[_Key, CompiledKernel]:
    found = {key: code for key in keys if (code := _compiled.get(key))}
    if missing := [key for key in keys if key not in found]:
        library = load([kernel.emit(target) for _, _, kernel in missing], target)
        for key, address in zip(missing, library.addresses, strict=True):
            found[key] = _compiled[key] = CompiledKernel(address, library)
    return found
