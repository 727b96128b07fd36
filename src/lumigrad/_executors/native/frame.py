"""The layout of the words that the runtime shares with Python: frames, tables and the pool."""

from enum import IntEnum

# A frame is one running call. Its first slots are these; then come an address for each argument,
# and the counters and row addresses of loops.
(
    ZERO,  # holds 0, so that a constant's offset is its address
    ARENA,
    SCRATCH,  # the private memory of the thread that has this frame, and then of the others
    SCRATCH_BYTES,  # how much of it each thread has
    TABLE,
    POOL,
    THREADS,
    REPEATS,
    TICKS,  # where a profile is counted, or 0
    UNPOLLED,  # the estimated cycles of work since the last poll for signals
    CALL,  # the address of the call's frame, which has the next three, in each thread's copy too
    THREAD_STATE,  # Python's, of the calling thread
    PERIOD,  # when signals were last handled
    STOPPED,  # 1 once a signal's handler has raised
    FIRST_ARGUMENT,
) = range(15)

# Some hundreds of microseconds: an estimate may be far too low, and a poll still comes in time.
POLL_CYCLES = 1 << 20


class Opcode(IntEnum):
    """An instruction is its opcode, its length in words, and then these fields. An address is two
    words, a slot and an offset; a jump counts words from its instruction."""

    # function, work items, the most threads worth using, whether it polls, each operand's address
    CALL = 0
    SHARE = 1  # the same, with the work items shared among threads
    POINT = 2  # slot, address, the slot of a row number, bytes in a row
    START = 3  # the slot of a loop's three counters, length, address of the count or slot -1
    NEXT = 4  # counters, jump when done, reverse, address to test or -1, address of the total or -1
    JUMP = 5  # jump, cycles of work to count towards the next poll
    UNLESS = 6  # jump, address: jumps if the byte there is zero
    REQUIRE = 7  # address: returns to Python if the byte there is zero
    HOST = 8  # returns to Python
    END = 9


# What a call returns, other than the address of the instruction that stopped it.
FINISHED, MISMATCH, INTERRUPTED, HOT = range(4)

# A program's header is these words, and then each array's dtype, flags, rank and shape.
(
    HEADER_TABLE,
    CALLS_LEFT,  # before a call returns HOT instead of running, or -1 if none ever does
    ARRAY_COUNT,
    ARRAY_TYPE,  # the address of ndarray
    FIRST_ARRAY,
) = range(5)

# The pool's words. Those that threads fight over are a cache line apart.
LINE = 8
OWNER, ALONE_UNTIL = 0, 1
ACTIVE, SIZE = range(LINE, LINE + 2)
JOB_FUNCTION, JOB_FRAME, JOB_OPERANDS, JOB_ITEMS, JOB_THREADS = range(2 * LINE, 2 * LINE + 5)
MAIN_THREAD = 3 * LINE
YIELD, TIME, DRIVE, POLL, RUN, SHARE, WORK = range(3 * LINE + 1, 4 * LINE)  # functions
FIRST_MAILBOX = 4 * LINE
MAILBOX_WORDS = 2 * LINE  # a thread's state, and on the next line, its next work item
IDLE, POSTED, TAKEN = range(3)
MOST_THREADS = 256
