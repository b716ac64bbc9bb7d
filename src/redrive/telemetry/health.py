"""The app's current problems. Each is logged when it begins, when it ends and at long intervals between."""

import asyncio
from dataclasses import dataclass

from redrive.clock import Clock
from redrive.telemetry.events import Emit, Noted, ProblemBegan, ProblemContinues, ProblemEnded, Severity
from redrive.telemetry.logs import log_event
from redrive.telemetry.redact import scrub

_REMINDER_INTERVAL = 300.0


@dataclass(slots=True)
class _Problem:
    text: str
    severity: Severity
    since: float
    reminder: asyncio.TimerHandle


class Health:
    """The current problems of one run, from which readiness and liveness follow.

    Use it on the event loop. Reporting a subject again only updates its text, so callers need not keep track.
    """

    def __init__(self, emit: Emit = log_event, clock: Clock | None = None) -> None:
        self._emit = emit
        self._now = (clock or Clock()).now
        self._problems: dict[str, _Problem] = {}

    def report(self, subject: str, text: str, severity: Severity = "unready") -> None:
        """Records a problem.

        `subject` is a short noun, such as "broker connection". `text` is a sentence that stands alone.
        """
        text = scrub(text)
        if problem := self._problems.get(subject):
            problem.text, problem.severity = text, severity
            return
        self._problems[subject] = _Problem(text, severity, self._now(), self._remind_later(subject))
        self._emit(ProblemBegan(subject, text, severity))

    def clear(self, subject: str) -> None:
        """Ends the problem with this subject, if there is one."""
        if problem := self._problems.pop(subject, None):
            problem.reminder.cancel()
            self._emit(ProblemEnded(subject, self._now() - problem.since))

    def note(self, text: str, *, warning: bool = False) -> None:
        """Logs a line that is not a lasting problem."""
        self._emit(Noted(scrub(text), warning))

    def problems(self) -> list[str]:
        """All that is wrong now, whether or not it fails a health check."""
        return [problem.text for problem in self._problems.values()]

    def not_ready(self) -> list[str]:
        """Why the app is not ready; empty when it is."""
        return [problem.text for problem in self._problems.values() if problem.severity != "notice"]

    def not_live(self) -> list[str]:
        """Why the process should be restarted; empty when it should not."""
        return [problem.text for problem in self._problems.values() if problem.severity == "dead"]

    def close(self) -> None:
        """Stops the reminders."""
        for problem in self._problems.values():
            problem.reminder.cancel()

    def _remind_later(self, subject: str) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(_REMINDER_INTERVAL, self._remind, subject)

    def _remind(self, subject: str) -> None:
        problem = self._problems[subject]
        problem.reminder = self._remind_later(subject)
        self._emit(ProblemContinues(subject, problem.text, self._now() - problem.since))
