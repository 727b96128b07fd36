"""Where the runtime meets Python: the arguments of a call, the GIL, and signals."""

from __future__ import annotations

from .. import frame as F
from ..ir import I32, I64, POINTER, VOID, Function, Operand, constant
from ..target import Target
from .code import RuntimeFunction, word

# Where NumPy's C API keeps an array's fields, after the header of a Python object.
_HEADER = object.__basicsize__
_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (_HEADER + 8 * field for field in (0, 1, 2, 5, 6))
_DTYPE_CODE = _HEADER + 8  # a dtype's kind, type character and byte order
# Python's METH_FASTCALL: the module, an array of the arguments, and their number.
_BUILT_IN = (POINTER, POINTER, I64)
_RAISE = Operand(POINTER, "null")
_TIME_UTC = 1
# Taking the GIL may mean waiting for another thread, so it is done once in 2**27 nanoseconds.
_PERIOD_BITS = 27


def _address(f: RuntimeFunction, position: int) -> Operand:
    return f.call(POINTER, "PyLong_AsVoidPtr", f.get(f.parameters[1], position, POINTER))


def enter() -> Function:
    """The built-in function enter(frame, header, tuple of arrays, repeats)."""
    f = RuntimeFunction(POINTER, _BUILT_IN)
    frame, header = _address(f, 0), _address(f, 1)
    arrays = f.get(f.parameters[1], 2, POINTER)
    f.put(frame, F.TABLE, f.get(header, F.HEADER_TABLE))
    count = f.get(header, F.ARRAY_COUNT)

    def require(first: Operand, second: Operand) -> None:
        f.leave_if(f.compare("ne", first, second), "mismatch")

    require(f.load(I64, f.offset(arrays, _HEADER)), count)
    with (
        f.when(f.compare("sgt", count, 0)),
        f.loop(0, count, carried=[f.at(header, F.FIRST_ARRAY)]) as loop,
    ):
        (binding,) = loop.carried
        array = f.get(f.offset(arrays, tuple.__basicsize__), loop.index, POINTER)
        require(f.load(I64, f.offset(array, _HEADER - 8)), f.get(header, F.ARRAY_TYPE))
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
    repeats = f.call(I64, "PyLong_AsLongLong", f.get(f.parameters[1], 3, POINTER))
    with f.when(f.compare("eq", repeats, -1)):
        f.leave(_RAISE)
    calls_left = f.get(header, F.CALLS_LEFT)
    with f.when(f.compare("sge", calls_left, 0)):
        with f.when(f.compare("sgt", repeats, calls_left)):
            f.leave(f.call(POINTER, "PyLong_FromLongLong", word(F.HOT)))
        f.put(header, F.CALLS_LEFT, f.subtract(calls_left, repeats))
    f.put(frame, F.REPEATS, repeats)
    f.put(frame, F.STOPPED, 0)
    f.finish(f.call(POINTER, f.routine(frame, F.DRIVE), frame, f.get(frame, F.TABLE, POINTER)))
    f.begin("mismatch")
    f.finish(f.call(POINTER, "PyLong_FromLongLong", word(F.MISMATCH)))
    return f


def resume() -> Function:
    """The built-in function resume(frame, instruction), which goes on after a host call."""
    f = RuntimeFunction(POINTER, _BUILT_IN)
    frame = _address(f, 0)
    f.finish(f.call(POINTER, f.routine(frame, F.DRIVE), frame, _address(f, 1)))
    return f


def drive() -> Function:
    """drive(frame, instruction) runs the remaining repeats without the GIL. It gives the status as
    a Python integer, or null if a signal's handler has raised."""
    f = RuntimeFunction(POINTER, [POINTER, POINTER])
    frame, start = f.parameters
    state = f.call(POINTER, "PyEval_SaveThread")
    f.put(frame, F.THREAD_STATE, state)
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
    f.call(VOID, "PyEval_RestoreThread", state)
    with f.when(f.compare("eq", status, F.INTERRUPTED)):
        f.leave(_RAISE)
    f.finish(f.call(POINTER, "PyLong_FromLongLong", status))
    return f


def poll(target: Target) -> Function:
    """poll(frame) tells whether the call has to stop. On the main thread, which alone handles
    signals, it first runs Python's handlers; one that raises stops the call on every thread."""
    f = RuntimeFunction(I64, [POINTER])
    call = f.get(f.parameters[0], F.CALL, POINTER)
    pool = f.get(call, F.POOL, POINTER)
    f.leave_if(f.is_stopped(call), "stop")
    unsigned_long = I32 if "windows" in target.triple else I64
    thread = f.convert("zext", f.call(unsigned_long, "PyThread_get_thread_ident"), I64)
    f.leave_if(f.compare("ne", thread, f.get(pool, F.MAIN_THREAD)), "continue")
    time = f.stack(16)
    f.call(I32, f.get(pool, F.TIME, POINTER), time, constant(I32, _TIME_UTC))
    fraction = f.convert("zext", f.binary("lshr", f.get(time, 1, I32), _PERIOD_BITS), I64)
    period = f.multiply_add(f.get(time), 1 << (30 - _PERIOD_BITS), fraction)
    f.leave_if(f.compare("eq", period, f.get(call, F.PERIOD)), "continue")
    f.put(call, F.PERIOD, period)
    f.call(VOID, "PyEval_RestoreThread", f.get(call, F.THREAD_STATE, POINTER))
    raised = f.call(I32, "PyErr_CheckSignals")
    f.call(POINTER, "PyEval_SaveThread")
    f.leave_if(f.is_zero(raised), "continue")
    f.release(f.at(call, F.STOPPED), 1)
    f.jump("stop")
    for label, answer in (("stop", 1), ("continue", 0)):
        f.begin(label)
        f.finish(word(answer))
    return f
