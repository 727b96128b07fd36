"""The layout of the memory that the runtime shares with Python, all in 64-bit words: a call's
frame, the instructions, a program's header and the thread pool."""

from enum import IntEnum

# A frame holds the state of one running call, in words called slots. The first are these. Then come
# an address for each argument, and the counters and row addresses of loops.
(
    ZERO,  # holds 0, so that a constant's offset is its address
    ARENA,
    SCRATCH,  # the scratch memory of this frame's thread, followed by that of the later threads
    SCRATCH_BYTES,  # how much of it each thread has
    TABLE,
    POOL,
    THREADS,
    REPEATS,
    TICKS,  # the bytes from the table to the array of a profile's counts, or 0
    UNPOLLED,  # the estimated cycles of work since the last poll for signals
    # The address of the call's own frame, also in a thread's copy of it. The next three slots are
    # valid only there.
    CALL,
    THREAD_STATE,  # Python's, of the calling thread
    PERIOD,  # when signals were last handled
    STOPPED,  # 1 once a signal's handler has raised
    FIRST_ARGUMENT,
) = range(15)

# The estimated work between polls for signals: some hundreds of microseconds. That is short enough
# even if the estimate is far too low.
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


# What a call returns, unless it stops at a check or a host call and returns that instruction's
# address. MISMATCH: an argument has the wrong type or layout. HOT: it is time to recompile.
FINISHED, MISMATCH, INTERRUPTED, HOT = range(4)

# A program's header is these words, and then each array's dtype, flags, rank and shape.
(
    HEADER_TABLE,
    CALLS_LEFT,  # before a call returns HOT instead of running, or -1 if none ever does
    ARRAY_COUNT,
    ARRAY_TYPE,  # the address of ndarray
    FIRST_ARRAY,
) = range(5)

# The thread pool's words. Those that several threads write are a cache line apart.
LINE = 8
OWNER, ALONE_UNTIL = 0, 1
ACTIVE, SIZE = range(LINE, LINE + 2)
JOB_FUNCTION, JOB_FRAME, JOB_OPERANDS, JOB_ITEMS, JOB_THREADS = range(2 * LINE, 2 * LINE + 5)
MAIN_THREAD = 3 * LINE
YIELD, TIME, DRIVE, POLL, RUN, SHARE, WORK = range(3 * LINE + 1, 4 * LINE)  # functions
FIRST_MAILBOX = 4 * LINE
# A thread's mailbox has its state, and one cache line on, its next work item.
MAILBOX_WORDS = 2 * LINE
IDLE, POSTED, TAKEN = range(3)
MOST_THREADS = 256
