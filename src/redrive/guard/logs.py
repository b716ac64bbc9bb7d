"""The log lines of a guard. Repeats are counted, so that an outage stays readable at thousands of calls a second."""

import threading

from redrive.current import current_try
from redrive.errors import GuardError
from redrive.forks import unlocked_in_child
from redrive.guard.parts.circuit import State
from redrive.policy.clients import http_status
from redrive.telemetry.events import Noted
from redrive.telemetry.logs import log_event
from redrive.telemetry.redact import scrub
from redrive.values import spell_tries

_REPEAT_INTERVAL = 10.0
_LONGEST_TEXT = 300
_STATES = {
    "open": "opened",
    "closed": "closed",
    "forced_open": "is forced open",
    "forced_closed": "is forced closed",
}


def note(text: str, *, warning: bool = True) -> None:
    """Logs one line for the operator."""
    log_event(Noted(text, warning))


def describe(error: BaseException) -> str:
    """Names an error for a log line. Its text is included only outside a consumer."""
    status = http_status(error)
    kind = f"{type(error).__name__} (HTTP {status})" if status else type(error).__name__
    # Inside a consumer the text may quote a message, and only the app knows what to redact.
    if current_try.get() is not None:
        return kind
    try:
        return f"{kind}: {scrub(str(error))[:_LONGEST_TEXT]}".removesuffix(": ")
    except Exception:
        return kind


class GuardLog:
    """The log of one guard. It writes each kind of repeating line at most once in ten seconds."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.RLock()
        unlocked_in_child(self, "_lock")
        # For each kind of line: when it was last logged, and how many have been left out since.
        self._repeats: dict[object, tuple[float, int]] = {}

    def forget(self) -> None:
        """Forgets which lines were logged recently."""
        self._repeats = {}

    def circuit_changed(self, before: State, after: State, why: str) -> None:
        """Logs that the circuit opened, closed or was forced."""
        # A failed probe only means that the same outage goes on, so it is not logged.
        if after in _STATES and (before, after) != ("half_open", "open"):
            note(f"The circuit of guard {self._name!r} {_STATES[after]}{why and ': '}{why}")

    def recovered(self, tries: int, last: GuardError) -> None:
        """Logs a call that succeeded after retries."""
        note(f"Guard {self._name!r} succeeded after {spell_tries(tries)}. Before that: {last}")

    def gave_up(self, tries: int, failure: GuardError, now: float) -> None:
        """Logs a call that failed after retries."""
        if (repeats := self._repeat_suffix(("gave up", type(failure)), now)) is not None:
            note(f"Gave up after {spell_tries(tries)}: {failure}{repeats}")

    def fell_back(self, tries: int, failure: GuardError, now: float) -> None:
        """Logs a call that used its fallback."""
        if (repeats := self._repeat_suffix(type(failure), now)) is not None:
            note(f"Using the fallback{f' after {tries} tries' if tries > 1 else ''}: {failure}{repeats}")

    def fallback_failed(self, error: Exception, now: float) -> None:
        """Logs a fallback that raised."""
        if (repeats := self._repeat_suffix("fallback", now)) is not None:
            note(f"The fallback of guard {self._name!r} raised {describe(error)}{repeats}")

    def _repeat_suffix(self, kind: object, now: float) -> str | None:
        """Returns the suffix that counts a line's skipped repeats, or `None` if this one is to be skipped too."""
        with self._lock:
            logged, left_out = self._repeats.get(kind, (None, 0))
            if logged is not None and abs(now - logged) < _REPEAT_INTERVAL:
                self._repeats[kind] = logged, left_out + 1
                return None
            self._repeats[kind] = now, 0
        return f" (and {left_out} like it since the last such line)" if left_out else ""
