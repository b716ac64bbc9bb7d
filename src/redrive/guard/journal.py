"""What a guard logs. An outage must be readable at thousands of calls a second, so repeats are counted."""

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
    log_event(Noted(text, warning))


def describe(error: BaseException) -> str:
    status = http_status(error)
    kind = f"{type(error).__name__} (HTTP {status})" if status else type(error).__name__
    # Inside a consumer the text may quote a message, and only the app knows what to redact.
    if current_try.get() is not None:
        return kind
    try:
        return f"{kind}: {scrub(str(error))[:_LONGEST_TEXT]}".removesuffix(": ")
    except Exception:
        return kind


class Journal:
    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.RLock()
        unlocked_in_child(self, "_lock")
        # For each kind of line: when it was last logged, and how many have been left out since.
        self._repeats: dict[object, tuple[float, int]] = {}

    def forget(self) -> None:
        self._repeats = {}

    def circuit_changed(self, before: State, after: State, why: str) -> None:
        # A failed trial is the same outage going on.
        if after in _STATES and (before, after) != ("half_open", "open"):
            note(f"The circuit of guard {self._name!r} {_STATES[after]}{why and ': '}{why}")

    def recovered(self, tries: int, last: GuardError) -> None:
        note(f"Guard {self._name!r} succeeded after {spell_tries(tries)}. Before that: {last}", warning=False)

    def gave_up(self, tries: int, failure: GuardError, now: float) -> None:
        if (repeats := self._due(("gave up", type(failure)), now)) is not None:
            note(f"Gave up after {spell_tries(tries)}: {failure}{repeats}")

    def fell_back(self, tries: int, failure: GuardError, now: float) -> None:
        if (repeats := self._due(type(failure), now)) is not None:
            note(f"Using the fallback{f' after {tries} tries' if tries > 1 else ''}: {failure}{repeats}")

    def fallback_failed(self, error: Exception, now: float) -> None:
        if (repeats := self._due("fallback", now)) is not None:
            note(f"The fallback of guard {self._name!r} raised {describe(error)}{repeats}")

    def _due(self, kind: object, now: float) -> str | None:
        """`None` to leave the line out, or else what to add to it."""
        with self._lock:
            logged, left_out = self._repeats.get(kind, (None, 0))
            if logged is not None and abs(now - logged) < _REPEAT_INTERVAL:
                self._repeats[kind] = logged, left_out + 1
                return None
            self._repeats[kind] = now, 0
        return f" (and {left_out} like it since the last such line)" if left_out else ""
