"""Chooses, by timing both, whether a program runs on several threads or on one.

The cost of moving data between cores cannot be estimated: it depends on the cache that they share,
and in a virtual machine that changes from minute to minute. Results have the same bits either way,
so this choice, unlike all others, may go by the clock.
"""

import math

_FIRST_CALLS = 64
_TRIAL_SECONDS = 0.004
_LEAST_TRIAL_CALLS = 3
# Between two trials, the faster way runs for this many times as long as the last trial lost.
_PATIENCE = 64
# The least distance between trials, in their own length: as a rule, and after a change of choice,
# which one pause of the process may have caused.
_LEAST_GAP, _GAP_AFTER_CHANGE = 16, 4
# One thread has to win by more than noise.
_MARGIN = 1.03


class ThreadChoice:
    """Long runs of calls the way that was last faster, with short trials of the other between.

    `uses_threads` says how to make the next `calls_left` calls. Callers on several threads may
    spoil each other's counts, which only makes one choice less well founded.
    """

    __slots__ = ("_calls", "_seconds", "_usual", "calls_left", "uses_threads")

    def __init__(self) -> None:
        self.uses_threads = True
        self._usual: float | None = None  # during a trial, the time of a call the other way
        self._begin(_FIRST_CALLS)

    def _begin(self, calls: float) -> None:
        self._calls = self.calls_left = math.ceil(calls)
        self._seconds = 0.0

    def record(self, calls: int, seconds: float) -> None:
        """Note how long so many calls took."""
        self._seconds += seconds
        if calls < self.calls_left:
            self.calls_left -= calls
            return
        mean, usual = max(self._seconds / self._calls, 1e-9), self._usual
        if usual is None:
            self._usual, self.uses_threads = mean, not self.uses_threads
            self._begin(max(_TRIAL_SECONDS / mean, _LEAST_TRIAL_CALLS))
            return
        shared, alone = (mean, usual) if self.uses_threads else (usual, mean)
        choice = shared <= _MARGIN * alone
        # A pause in a trial of threads must not keep them idle for long.
        loss = alone / shared - 1 if choice else min(shared / alone - 1, 1)
        has_changed = choice == self.uses_threads
        gap = _GAP_AFTER_CHANGE if has_changed else max(_PATIENCE * loss, _LEAST_GAP)
        self._usual, self.uses_threads = None, choice
        self._begin(gap * self._calls)
