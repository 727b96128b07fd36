"""The thread pool's machine code, and the wrappers that run parallel loops and interruptible
kernels."""

from __future__ import annotations

from .. import frame as F
from ..ir import I32, I64, POINTER, VOID, Function, Operand, constant
from ..kernels import SIGNATURE
from ..target import Target
from .code import RuntimeFunction, word

# Idle spins before a worker sleeps: some hundreds of microseconds.
_SPINS = 1 << 12
# On a busy machine, a worker may lose its core in the middle of a job. The caller then works alone
# for this many times as long as it had to wait, divided by the threads. That changes no result.
_ALONE_FACTOR = 32
# That time is first taken from this allowance, some tenths of a second of x86's clock, which
# fills again as time passes. A rare wait therefore stops no sharing.
_ALLOWANCE = 1 << 29


def _mailbox(f: RuntimeFunction, pool: Operand, thread: Operand) -> Operand:
    return f.at(pool, f.multiply_add(thread, F.MAILBOX_WORDS, F.FIRST_MAILBOX))


def _relax(
    f: RuntimeFunction, target: Target, pool: Operand, spins: Operand, patience: int
) -> Operand:
    """One pass of a spin loop. It yields the core once in `patience` passes, a power of two, so
    that more threads than cores make progress."""
    if target.is_x86:
        f.call(VOID, "llvm.x86.sse2.pause")
    else:  # `yield` takes no time on most ARM cores, and this barrier about as long as `pause`
        f.call(VOID, "llvm.aarch64.isb", constant(I32, 15))
    count = f.add(f.get(spins), 1)
    f.put(spins, 0, count)
    with f.when(f.is_zero(f.binary("and", count, patience - 1))):
        f.call(I32, f.get(pool, F.YIELD, POINTER))
    return count


def pieces() -> Function:
    """The kernel that runs another, and polls between pieces of its work. Its operands are that
    kernel, the work items in a piece, and then that kernel's operands."""
    f = RuntimeFunction(VOID, SIGNATURE)
    frame, operands, begin, end, thread, earlier_calls = f.parameters
    first, calls = f.variable(begin), f.variable(earlier_calls)
    with f.repeat() as done:
        f.leave_if(f.compare("sge", start := f.get(first), end), done)
        f.leave_if(f.poll(frame), done)
        stop = f.intrinsic("smin", f.add(start, f.get(operands, 1)), end)
        kernel = f.get(operands, 0, POINTER)
        f.call(VOID, kernel, frame, f.at(operands, 2), start, stop, thread, f.get(calls))
        f.put(first, 0, stop)
        f.put(calls, 0, 1)
    f.finish()
    return f


def blocks() -> Function:
    """The kernel that runs steps of a parallel loop. Its operands are the slots in a frame, the
    slot of the row number, and then the body's instructions."""
    f = RuntimeFunction(VOID, SIGNATURE)
    frame, operands, begin, end, thread, _ = f.parameters
    own = f.offset(
        f.get(frame, F.SCRATCH, POINTER), f.multiply(thread, f.get(frame, F.SCRATCH_BYTES))
    )
    # A thread's memory starts with its own frame, since the body moves its row addresses.
    with f.loop(0, f.get(operands, 0)) as slots:
        f.put(own, slots.index, f.get(frame, slots.index))
    f.put(own, F.SCRATCH, own)
    run = f.routine(frame, F.RUN)
    with f.loop(begin, end) as rows:
        f.put(own, f.get(operands, 1), rows.index)
        with f.when(f.compare("eq", f.call(I64, run, own, f.at(operands, 2)), F.INTERRUPTED)):
            f.leave()
    f.finish()
    return f


def share(target: Target) -> Function:
    """share(frame, kernel, operands, items, most threads, whether to poll). The caller posts the
    job to each worker and starts on it itself, so it finishes even if no worker ever comes."""
    f = RuntimeFunction(VOID, [POINTER, POINTER, POINTER, I64, I64, I64])
    frame, kernel, operands, items, most, polls = f.parameters
    pool = f.get(frame, F.POOL, POINTER)
    threads = f.intrinsic("smin", f.get(frame, F.THREADS), most)
    f.leave_if(f.compare("sle", threads, 1), "alone")
    began = f.clock()
    f.leave_if(f.compare("slt", began, f.acquire(f.at(pool, F.ALONE_UNTIL))), "alone")
    f.leave_if(f.binary("xor", f.swap(f.at(pool, F.OWNER), 0, 1), 1), "alone")
    for place, value in enumerate((kernel, frame, operands, items, threads), F.JOB_FUNCTION):
        f.put(pool, place, value)
    with f.loop(0, threads) as loop:
        first = f.binary("udiv", f.multiply(items, loop.index), threads)
        f.put(_mailbox(f, pool, loop.index), F.LINE, first)
    with f.loop(1, threads) as loop:
        f.release(_mailbox(f, pool, loop.index), F.POSTED)
    f.call(VOID, f.get(pool, F.WORK, POINTER), pool, word(0))
    spins, worked = f.variable(0), f.clock()
    with f.loop(1, threads) as loop:
        mailbox = _mailbox(f, pool, loop.index)
        f.swap(mailbox, F.POSTED, F.IDLE)
        with f.repeat() as end:
            f.leave_if(f.compare("eq", f.acquire(mailbox), F.IDLE), end)
            spun = _relax(f, target, pool, spins, _SPINS)
            # A worker may be in a loop that only a signal ends.
            with f.when(f.compare("sge", f.multiply(spun, polls), _SPINS)):
                f.poll(frame)
    with f.when(f.compare("sge", f.get(spins), _SPINS)), f.when(f.is_zero(f.get(frame, F.STOPPED))):
        now = f.clock()
        waited = f.subtract(now, worked)
        with f.when(f.compare("sgt", waited, f.subtract(worked, began))):
            alone = f.binary("udiv", f.multiply(waited, _ALONE_FACTOR), threads)
            start = f.intrinsic("smax", f.get(pool, F.ALONE_UNTIL), f.subtract(now, _ALLOWANCE))
            f.put(pool, F.ALONE_UNTIL, f.add(start, alone))
    f.release(f.at(pool, F.OWNER), 0)
    f.finish()
    f.begin("alone")
    f.call_whole(kernel, frame, operands, items)
    f.finish()
    return f


def work() -> Function:
    """work(pool, thread) does one thread's part of the current job. A thread starts with the same
    range of work items in every job, which keeps its data in its own cache, and then steals from
    the ranges of the others."""
    f = RuntimeFunction(VOID, [POINTER, I64])
    pool, thread = f.parameters
    pointers = (F.JOB_FUNCTION, F.JOB_FRAME, F.JOB_OPERANDS)
    kernel, frame, operands = (f.get(pool, place, POINTER) for place in pointers)
    items, threads = f.get(pool, F.JOB_ITEMS), f.get(pool, F.JOB_THREADS)
    grain = f.intrinsic("smax", f.binary("udiv", items, f.multiply(threads, 8)), 1)
    calls = f.variable(0)
    with f.loop(0, threads) as loop:
        owner = f.binary("urem", f.add(thread, loop.index), threads)
        limit = f.binary("udiv", f.multiply(items, f.add(owner, 1)), threads)
        cursor = f.at(_mailbox(f, pool, owner), F.LINE)
        with f.repeat() as end:
            f.leave_if(f.compare("sge", f.acquire(cursor), limit), end)
            first = f.increase(cursor, grain)
            f.leave_if(f.compare("sge", first, limit), end)
            last = f.intrinsic("smin", f.add(first, grain), limit)
            f.call(VOID, kernel, frame, operands, first, last, thread, f.get(calls))
            f.put(calls, 0, f.add(f.get(calls), 1))
    f.finish()
    return f


def worker(target: Target) -> Function:
    """worker(pool, thread) returns, to sleep in Python, once no program has run for a while."""
    f = RuntimeFunction(VOID, [POINTER, I64])
    pool, thread = f.parameters
    mailbox, spins = _mailbox(f, pool, thread), f.variable(0)
    with f.repeat() as end:
        with (
            f.when(f.compare("eq", f.acquire(mailbox), F.POSTED)),
            f.when(f.swap(mailbox, F.POSTED, F.TAKEN)),
        ):
            f.call(VOID, f.get(pool, F.WORK, POINTER), pool, thread)
            f.release(mailbox, F.IDLE)
            f.put(spins, 0, 0)
        with f.when(f.compare("sge", _relax(f, target, pool, spins, 64), _SPINS)):
            f.leave_if(f.is_zero(f.acquire(f.at(pool, F.ACTIVE))), end)
            f.leave_if(f.compare("sge", thread, f.acquire(f.at(pool, F.SIZE))), end)
            f.put(spins, 0, 0)
    f.finish()
    return f
