"""The loop that walks a program's table of instructions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .. import frame as F
from ..frame import Opcode
from ..ir import I8, I64, POINTER, VOID, Function, Operand, Type
from .code import RuntimeFunction, word


def clock() -> Function:
    f = RuntimeFunction(I64, [])
    f.finish(f.clock())
    return f


def run() -> Function:
    """run(frame, instruction), up to an END, a return to Python or an interrupt."""
    f = RuntimeFunction(I64, [POINTER, POINTER])
    frame, start = f.parameters
    place, began = f.variable(start), f.variable(0)
    ticks = f.get(frame, F.TICKS)
    profiling = f.compare("ne", ticks, 0)
    f.jump("fetch")
    f.begin("fetch")
    here = f.get(place, 0, POINTER)
    f.put(place, 0, f.at(here, f.get(here, 1)))
    cases = " ".join(f"i64 {opcode.value}, label %{opcode.name}" for opcode in Opcode)
    f.emit(VOID, f"switch {f.get(here, 0)}, label %END [{cases}]")

    @contextmanager
    def case(opcode: Opcode) -> Iterator[None]:
        f.begin(opcode.name)
        yield
        f.jump("fetch")

    def field(index: int, kind: Type = I64) -> Operand:
        return f.get(here, 2 + index, kind)

    def is_false(index: int) -> Operand:
        return f.is_zero(f.load(I8, f.address(frame, here, 2 + index)))

    def has(index: int) -> Operand:
        return f.compare("sge", field(index), 0)

    def jump(index: int) -> None:
        f.put(place, 0, f.at(here, field(index)))

    def stop() -> None:
        f.leave(f.convert("ptrtoint", here, I64))

    for opcode in (Opcode.CALL, Opcode.SHARE):
        with case(opcode):
            with f.when(profiling):
                f.put(began, 0, f.clock())
            if opcode is Opcode.CALL:
                f.call_whole(field(0, POINTER), frame, f.at(here, 6), field(1))
            else:
                job = (field(0, POINTER), f.at(here, 6), field(1), field(2), field(3))
                f.call(VOID, f.routine(frame, F.SHARE), frame, *job)
            with f.when(profiling):
                # The profile is an array like the table, `ticks` bytes away from it.
                entry = f.offset(here, ticks)
                spent = f.subtract(f.clock(), f.get(began))
                f.put(entry, 0, f.add(f.get(entry, 0), spent))
                f.put(entry, 1, f.add(f.get(entry, 1), 1))
    with case(Opcode.POINT):
        distance = f.multiply(f.get(frame, field(3)), field(4))
        f.put(frame, field(0), f.offset(f.address(frame, here, 3), distance))
    with case(Opcode.START):
        # The counters are the row, the steps taken, and the steps allowed.
        counters, limit = f.at(frame, field(0)), [field(1)]
        with f.when(has(2), limit):
            limit[0] = f.intrinsic("smin", limit[0], f.get(f.address(frame, here, 4)))
        f.put(counters, 1, 0)
        f.put(counters, 2, limit[0])
    with case(Opcode.NEXT):
        counters = f.at(frame, field(0))
        taken, allowed = f.get(counters, 1), f.get(counters, 2)
        done = [f.compare("sge", taken, allowed)]
        with f.when(has(3), done):
            done[0] = f.binary("or", done[0], is_false(3))
        with f.when(done[0]):
            jump(1)
            with f.when(has(5)):
                f.put(f.address(frame, here, 7), 0, taken)
        following = f.add(taken, 1)
        f.put(counters, 0, f.select(f.is_zero(field(2)), taken, f.subtract(allowed, following)))
        f.put(counters, 1, following)
    with case(Opcode.JUMP):
        jump(0)
        cycles = f.add(f.get(frame, F.UNPOLLED), field(1))
        f.put(frame, F.UNPOLLED, cycles)
        with f.when(f.compare("sge", cycles, F.POLL_CYCLES)):
            f.put(frame, F.UNPOLLED, 0)
            with f.when(f.poll(frame)):
                f.leave(word(F.INTERRUPTED))
    with case(Opcode.UNLESS), f.when(is_false(1)):
        jump(0)
    with case(Opcode.REQUIRE), f.when(is_false(0)):
        stop()
    with case(Opcode.HOST):
        stop()
    f.begin(Opcode.END.name)
    f.finish(word(F.FINISHED))
    return f
