"""What a tape tells its user: warnings, and the text of `explain`."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Hashable

from .._core.errors import FallbackWarning, TraceError
from .._core.tracebacks import warn
from .recording import Recording
from .refusal import Unrecordable
from .store import MOST_KEYS


class Diagnostics:
    """For the function called `name`. If it is `strict`, a fallback to eager calls raises."""

    def __init__(self, name: str, strict: bool) -> None:
        self._name, self._strict = name, strict
        self.recordings = 0
        # The number of each recording, and why it was made.
        self._log: deque[tuple[int, str, weakref.ref[Recording]]] = deque(maxlen=MOST_KEYS)
        self._warnings: dict[Hashable, str] = {}

    def log(self, recording: Recording, reason: str) -> None:
        self.recordings += 1
        self._log.append((self.recordings, reason, weakref.ref(recording)))

    def caution(self, text: str) -> None:
        self._warn_once(text, f"{self._name} {text}", UserWarning)

    def fall_back(self, code: Hashable, refusal: Unrecordable) -> None:
        """Say that a call runs eagerly, once for each `code` that the function may run."""
        message = f"{self._name} cannot be replayed: {refusal.cause}. {refusal.fix}"
        if self._strict:
            raise TraceError(message) from None
        self._warn_once(code, f"{message} It runs eagerly in such calls.", FallbackWarning)

    def _warn_once(self, key: Hashable, message: str, category: type[Warning]) -> None:
        if key not in self._warnings:
            self._warnings[key] = message
            warn(message, category)

    def explain(self, profile: bool, eager_calls: int) -> str:
        lines = [f"{self._name}: {self.recordings} recording{'s' * (self.recordings != 1)}"]
        for number, reason, reference in tuple(self._log):
            recording, details = reference(), ["not kept"]
            if recording is not None and recording.is_compiled:
                details = recording.describe()
                details += recording.profile().splitlines() if profile else []
            lines += [f"recording {number}: {reason}", *(f"  {line}" for line in details)]
        if eager_calls:
            lines.append(f"{eager_calls} calls ran eagerly, as they had not recurred")
        return "\n".join([*lines, *self._warnings.values()])
