"""What `explain()` says about a native program."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from .kernels import ProductKernel, RecurrenceKernel
from .program import Program
from .steps import HostCall, Launch, LoopStep, walk
from .table import InstructionTable
from .target import Target

_MOST_LINES = 60


def _name(step: Launch) -> str:
    kernel = step.kernel
    shape = "x".join(str(size) for size in kernel.shape if size > 1) or "scalar"
    how = f"{kernel.lanes} lanes" if kernel.lanes > 1 else ""
    if isinstance(kernel, ProductKernel):
        tile = "x".join(str(size) for size in kernel.tile[kernel.tile.layers == 1 :])
        how = f"{tile} tile of {'dot products' if kernel.dot else 'vectors'}"
    return f"{step.name} [{', '.join(filter(None, (str(step.refs[-1].dtype), shape, how)))}]"


def _size_text(count: int) -> str:
    return f"{count / 2**20:.1f} MiB" if count >= 2**20 else f"{count / 2**10:.1f} KiB"


def _shortened(lines: list[str]) -> list[str]:
    extra = len(lines) - _MOST_LINES
    return lines if extra <= 0 else [*lines[:_MOST_LINES], f"  and {extra} more"]


def describe(program: Program, table: InstructionTable, target: Target) -> str:
    steps = walk(program.steps)
    launches = Counter(_name(step) for step in table.kernel_calls)
    hosts = Counter(step.name for step in steps if isinstance(step, HostCall))
    loops = [step for step in steps if isinstance(step, LoopStep)]
    kernels = len({call.code for call in table.kernel_calls.values()})
    lines = [f"{launches.total()} launches of {kernels} kernels, for {target.cpu}:"]
    lines += _shortened([f"  {count:4} {name}" for name, count in launches.items()])
    if general := sum(bool(call.numbers) for call in table.kernel_calls.values()):
        lines.append(f"{general} launches use general kernels, which other shapes share")
    lines += [
        f"native loop of {loop.length} steps{', shared among threads' * loop.parallel}"
        for loop in loops
        if not loop.is_fork
    ][:8]
    if forks := sum(loop.is_fork for loop in loops):
        lines.append(f"two threads run independent kernels side by side ({forks}x)")
    lines += [
        f"native loop of {step.kernel.shape[0]} steps, as one kernel"
        for step in table.kernel_calls
        if isinstance(step.kernel, RecurrenceKernel)
    ][:8]
    memory = f"memory: an arena of {_size_text(program.arena_bytes)}"
    if any(loop.parallel for loop in loops):
        memory += f", and {_size_text(program.scratch_bytes)} for each thread"
    outside = ", ".join(f"host call to {name} ({count}x)" for name, count in hosts.items())
    return "\n".join([*lines, memory, f"outside native code: {outside or 'nothing'}"])


def describe_profile(table: InstructionTable, ticks: np.ndarray, ticks_a_second: float) -> str:
    """`ticks` is laid out like the table, with each launch's time and number of calls."""
    rows: dict[str, np.ndarray] = {}
    for start, step in table.steps.items():
        if isinstance(step, Launch) and (calls := int(ticks[start + 1])):
            moved = sum(
                ref.dtype.itemsize
                * math.prod(n for n, s in zip(ref.shape, ref.strides, strict=True) if s)
                for ref in step.refs
            )
            row = np.array(
                [ticks[start] / ticks_a_second, calls, calls * step.flops, calls * moved]
            )
            rows[_name(step)] = rows.get(_name(step), 0) + row
    total = sum(row[0] for row in rows.values())
    lines = []
    for name, (seconds, calls, flops, moved) in sorted(rows.items(), key=lambda row: -row[1][0]):
        unit = "GFLOP/s" if flops else "GB/s"
        rate = f"{(flops or moved) / max(seconds, 1e-9) / 1e9:7.1f} {unit:7}"
        lines.append(f"  {seconds * 1e6:10.2f} us {int(calls):6} calls {rate}  {name}")
    return "\n".join([f"time in kernels on one thread: {total * 1e6:.1f} us", *_shortened(lines)])
