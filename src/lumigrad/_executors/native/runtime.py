"""The machine code that every program shares: it checks arguments, walks a table of instructions,
and hands work to other threads. `frame.py` describes the words that it reads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from . import frame as F
from .frame import Opcode
from .ir import I8, I32, I64, POINTER, VOID, Function, Operand, Type, constant
from .kernels import SIGNATURE
from .target import Target

# Where NumPy's C API keeps an array's fields, after the header of a Python object.
_HEADER = object.__basicsize__
_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (_HEADER + 8 * field for field in (0, 1, 2, 5, 6))
_DTYPE_CODE = _HEADER + 8  # a dtype's kind, type character and byte order
# Idle turns before a worker sleeps: some hundreds of microseconds.
_SPINS = 1 << 12
# On a busy machine, a worker may lose its core in the middle of a job. The caller then works alone
# for this many times as long as it had to wait, divided by the threads. That changes no result.
_ALONE_FACTOR = 32


class _Code(Function):
    """A function that works on arrays of 64-bit words."""

    def at(self, base: Operand, index: Operand | int) -> Operand:
        return self.offset(base, index, "i64")

    def get(self, base: Operand, index: Operand | int = 0, kind: Type = I64) -> Operand:
        return self.load(kind, self.at(base, index))

    def put(self, base: Operand, index: Operand | int, value: Operand | int) -> None:
        self.store(_word(value), self.at(base, index))

    def address(self, frame: Operand, words: Operand, index: int) -> Operand:
        return self.offset(
            self.get(frame, self.get(words, index), POINTER), self.get(words, index + 1)
        )

    def acquire(self, pointer: Operand) -> Operand:
        return self.emit(I64, f"load atomic i64, {pointer} acquire, align 8")

    def release(self, pointer: Operand, value: int) -> None:
        self.emit(VOID, f"store atomic i64 {value}, {pointer} release, align 8")

    def increase(self, pointer: Operand, amount: Operand | int) -> Operand:
        return self.emit(I64, f"atomicrmw add {pointer}, {_word(amount)} acq_rel")

    def swap(self, pointer: Operand, old: int, new: int) -> Operand:
        pair = self.emit(I64, f"cmpxchg {pointer}, i64 {old}, i64 {new} acq_rel acquire")
        return self.emit(Type("i1"), f"extractvalue {{ i64, i1 }} {pair.text}, 1")

    def is_zero(self, value: Operand) -> Operand:
        return self.compare("eq", value, 0)

    def variable(self, value: Operand | int) -> Operand:
        cell = self.stack(8)
        self.store(_word(value), cell)
        return cell

    @contextmanager
    def repeat(self) -> Iterator[str]:
        """A loop without end. It yields the label after it."""
        head, end = self.fresh("repeat"), self.fresh("end")
        self.jump(head)
        self.begin(head)
        yield end
        self.jump(head)
        self.begin(end)

    def leave_if(self, condition: Operand, label: str) -> None:
        stay = self.fresh("stay")
        self.branch(condition, label, stay)
        self.begin(stay)

    def seat(self, pool: Operand, number: Operand) -> Operand:
        return self.at(pool, self.multiply_add(number, F.SEAT_WORDS, F.FIRST_SEAT))

    def call_whole(
        self, kernel: Operand, frame: Operand, operands: Operand, items: Operand
    ) -> None:
        self.call(VOID, kernel, frame, operands, _word(0), items, _word(0), _word(0))

    def clock(self) -> Operand:
        return self.call(I64, "llvm.readcyclecounter")

    def relax(self, target: Target, pool: Operand, turns: Operand, patience: int) -> Operand:
        """One turn of a spin. It yields the core once in `patience` turns, a power of two, so that
        more threads than cores make progress."""
        if target.triple.startswith("x86_64"):
            self.call(VOID, "llvm.x86.sse2.pause")
        count = self.add(self.get(turns), 1)
        self.put(turns, 0, count)
        with self.when(self.is_zero(self.binary("and", count, patience - 1))):
            self.call(I32, self.get(pool, F.YIELD, POINTER))
        return count


def _word(value: Operand | int) -> Operand:
    return value if isinstance(value, Operand) else constant(I64, value)


def runtime_functions(target: Target) -> dict[str, Function]:
    return {
        "enter": _enter(),
        "resume": _resume(),
        "run": _run(),
        "blocks": _blocks(),
        "share": _share(target),
        "work": _work(),
        "worker": _worker(target),
        "clock": _clock(),
    }


def _clock() -> Function:
    f = _Code(I64, [])
    f.finish(f.clock())
    return f


def _enter() -> Function:
    """enter(frame, tuple of arrays, repeats). The bindings are the number of arrays and the address
    of ndarray, and then each array's dtype, flags, rank and shape."""
    f = _Code(I64, [POINTER, POINTER, I64])
    frame, arrays, repeats = f.parameters
    bindings = f.get(frame, F.BINDINGS, POINTER)
    count = f.get(bindings, 0)

    def require(first: Operand, second: Operand) -> None:
        f.leave_if(f.compare("ne", first, second), "mismatch")

    require(f.load(I64, f.offset(arrays, _HEADER)), count)
    with f.when(f.compare("sgt", count, 0)), f.loop(0, count, carried=[f.at(bindings, 2)]) as loop:
        (binding,) = loop.carried
        array = f.get(f.offset(arrays, tuple.__basicsize__), loop.index, POINTER)
        require(f.load(I64, f.offset(array, _HEADER - 8)), f.get(bindings, 1))
        # Unpickled arrays have dtype objects of their own, so compare what those hold.
        dtype = f.load(POINTER, f.offset(array, _DTYPE))
        code = f.convert("zext", f.load(I32, f.offset(dtype, _DTYPE_CODE)), I64)
        require(f.binary("and", code, 0xFFFFFF), f.get(binding, 0))
        flags = f.convert("sext", f.load(I32, f.offset(array, _FLAGS)), I64)
        require(f.binary("and", flags, f.get(binding, 1)), f.get(binding, 1))
        rank = f.get(binding, 2)
        require(f.convert("sext", f.load(I32, f.offset(array, _RANK)), I64), rank)
        with f.when(f.compare("sgt", rank, 0)), f.loop(0, rank) as axes:
            size = f.get(f.load(POINTER, f.offset(array, _SHAPE)), axes.index)
            require(size, f.get(binding, f.add(axes.index, 3)))
        f.put(frame, f.add(loop.index, F.FIRST_ARGUMENT), f.load(I64, f.offset(array, _DATA)))
        loop.carried = [f.at(binding, f.add(rank, 3))]
    f.put(frame, F.REPEATS, repeats)
    f.finish(_run_to_end(f, frame, f.get(frame, F.TABLE, POINTER)))
    f.begin("mismatch")
    f.finish(_word(F.MISMATCH))
    return f


def _resume() -> Function:
    """resume(frame, instruction) goes on after a host call."""
    f = _Code(I64, [POINTER, POINTER])
    f.finish(_run_to_end(f, *f.parameters))
    return f


def _run_to_end(f: _Code, frame: Operand, start: Operand) -> Operand:
    pool = f.get(frame, F.POOL, POINTER)
    threaded = f.compare("sgt", f.get(frame, F.THREADS), 1)
    with f.when(threaded):
        f.increase(f.at(pool, F.ACTIVE), 1)
    place = f.variable(start)
    with f.repeat() as end:
        status = f.call(I64, f.get(pool, F.RUN, POINTER), frame, f.get(place, 0, POINTER))
        f.leave_if(f.compare("ne", status, F.FINISHED), end)
        left = f.subtract(f.get(frame, F.REPEATS), 1)
        f.put(frame, F.REPEATS, left)
        f.leave_if(f.compare("sle", left, 0), end)
        f.put(place, 0, f.get(frame, F.TABLE))
    with f.when(threaded):
        f.increase(f.at(pool, F.ACTIVE), -1)
    return status


def _run() -> Function:
    """run(frame, instruction), up to an END or a return to Python."""
    f = _Code(I64, [POINTER, POINTER])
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
                f.call_whole(field(0, POINTER), frame, f.at(here, 5), field(1))
            else:
                share = f.get(f.get(frame, F.POOL, POINTER), F.SHARE, POINTER)
                f.call(VOID, share, frame, field(0, POINTER), f.at(here, 5), field(1), field(2))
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
    with case(Opcode.UNLESS), f.when(is_false(1)):
        jump(0)
    with case(Opcode.REQUIRE), f.when(is_false(0)):
        stop()
    with case(Opcode.HOST):
        stop()
    f.begin(Opcode.END.name)
    f.finish(_word(F.FINISHED))
    return f


def _blocks() -> Function:
    """The kernel that runs steps of a parallel loop. Its operands are the slots in a frame, the
    slot of the row number, and then the body's instructions."""
    f = _Code(VOID, SIGNATURE)
    frame, operands, begin, end, seat, _ = f.parameters
    own = f.offset(
        f.get(frame, F.SCRATCH, POINTER), f.multiply(seat, f.get(frame, F.SCRATCH_BYTES))
    )
    # A seat's memory starts with its own frame, since the body moves its row addresses.
    with f.loop(0, f.get(operands, 0)) as slots:
        f.put(own, slots.index, f.get(frame, slots.index))
    f.put(own, F.SCRATCH, own)
    run = f.get(f.get(frame, F.POOL, POINTER), F.RUN, POINTER)
    with f.loop(begin, end) as rows:
        f.put(own, f.get(operands, 1), rows.index)
        f.call(I64, run, own, f.at(operands, 2))
    f.finish()
    return f


def _share(target: Target) -> Function:
    """share(frame, kernel, operands, items, most threads). The caller offers each worker a seat and
    starts work itself, so it finishes even if no worker ever comes."""
    f = _Code(VOID, [POINTER, POINTER, POINTER, I64, I64])
    frame, kernel, operands, items, most = f.parameters
    pool = f.get(frame, F.POOL, POINTER)
    threads = f.intrinsic("smin", f.get(frame, F.THREADS), most)
    f.leave_if(f.compare("sle", threads, 1), "alone")
    began = f.clock()
    f.leave_if(f.compare("slt", began, f.acquire(f.at(pool, F.ALONE_UNTIL))), "alone")
    f.leave_if(f.binary("xor", f.swap(f.at(pool, F.OWNER), 0, 1), 1), "alone")
    for word, value in enumerate((kernel, frame, operands, items, threads), F.JOB_FUNCTION):
        f.put(pool, word, value)
    with f.loop(0, threads) as loop:
        first = f.binary("udiv", f.multiply(items, loop.index), threads)
        f.put(f.seat(pool, loop.index), F.LINE, first)
    with f.loop(1, threads) as loop:
        f.release(f.seat(pool, loop.index), F.OFFERED)
    f.call(VOID, f.get(pool, F.WORK, POINTER), pool, _word(0))
    turns, worked = f.variable(0), f.clock()
    with f.loop(1, threads) as loop:
        seat = f.seat(pool, loop.index)
        f.swap(seat, F.OFFERED, F.IDLE)
        with f.repeat() as end:
            f.leave_if(f.compare("eq", f.acquire(seat), F.IDLE), end)
            f.relax(target, pool, turns, _SPINS)
    with f.when(f.compare("sge", f.get(turns), _SPINS)):
        now = f.clock()
        waited = f.subtract(now, worked)
        with f.when(f.compare("sgt", waited, f.subtract(worked, began))):
            alone = f.binary("udiv", f.multiply(waited, _ALONE_FACTOR), threads)
            f.put(pool, F.ALONE_UNTIL, f.add(now, alone))
    f.release(f.at(pool, F.OWNER), 0)
    f.finish()
    f.begin("alone")
    f.call_whole(kernel, frame, operands, items)
    f.finish()
    return f


def _work() -> Function:
    """work(pool, seat). A seat has the same range in every job, which keeps its data in its own
    cache, and then helps with the ranges of the others."""
    f = _Code(VOID, [POINTER, I64])
    pool, seat = f.parameters
    pointers = (F.JOB_FUNCTION, F.JOB_FRAME, F.JOB_OPERANDS)
    kernel, frame, operands = (f.get(pool, word, POINTER) for word in pointers)
    items, threads = f.get(pool, F.JOB_ITEMS), f.get(pool, F.JOB_THREADS)
    grain = f.intrinsic("smax", f.binary("udiv", items, f.multiply(threads, 8)), 1)
    calls = f.variable(0)
    with f.loop(0, threads) as loop:
        owner = f.binary("urem", f.add(seat, loop.index), threads)
        limit = f.binary("udiv", f.multiply(items, f.add(owner, 1)), threads)
        cursor = f.at(f.seat(pool, owner), F.LINE)
        with f.repeat() as end:
            f.leave_if(f.compare("sge", f.acquire(cursor), limit), end)
            first = f.increase(cursor, grain)
            f.leave_if(f.compare("sge", first, limit), end)
            last = f.intrinsic("smin", f.add(first, grain), limit)
            f.call(VOID, kernel, frame, operands, first, last, seat, f.get(calls))
            f.put(calls, 0, f.add(f.get(calls), 1))
    f.finish()
    return f


def _worker(target: Target) -> Function:
    """worker(pool, seat) returns, to sleep in Python, once no program has run for a while."""
    f = _Code(VOID, [POINTER, I64])
    pool, number = f.parameters
    seat, turns = f.seat(pool, number), f.variable(0)
    with f.repeat() as end:
        with (
            f.when(f.compare("eq", f.acquire(seat), F.OFFERED)),
            f.when(f.swap(seat, F.OFFERED, F.TAKEN)),
        ):
            f.call(VOID, f.get(pool, F.WORK, POINTER), pool, number)
            f.release(seat, F.IDLE)
            f.put(turns, 0, 0)
        with f.when(f.compare("sge", f.relax(target, pool, turns, 64), _SPINS)):
            f.leave_if(f.is_zero(f.acquire(f.at(pool, F.ACTIVE))), end)
            f.leave_if(f.compare("sge", number, f.acquire(f.at(pool, F.SIZE))), end)
            f.put(turns, 0, 0)
    f.finish()
    return f
