"""Writes events to the standard `logging` module. A record's `fields` attribute holds the event's values."""

import asyncio
import logging

from msgspec.structs import asdict

from redrive.telemetry import events
from redrive.values import spell_duration, spell_error, spell_tries

logger = logging.getLogger("redrive")

_RECOVERIES_A_SECOND = 100
_OUTCOMES = {
    "invalid": (logging.WARNING, "and was set aside as invalid"),
    "error": (logging.ERROR, "and was dead-lettered"),
    "ignored": (logging.WARNING, "and was ignored"),
    "stopped": (logging.CRITICAL, "and stops the app"),
}
_KEY_WAITS = (
    "Later messages of its key now wait: run `redrive dlq replay` once the cause is mended, or `redrive dlq discard` "
    "or `release` to go on without it."
)
_KEY_STILL_WAITS = "This was a replay. If its key was waiting behind it, it still is: see `redrive dlq list`."
_SEVERITIES = {"notice": logging.WARNING, "unready": logging.WARNING, "dead": logging.CRITICAL}
# A handler's error text may quote a message, which must not forge a line or drive the terminal.
_SEPARATING_OR_REVERSING = (*range(0x2028, 0x202F), *range(0x2066, 0x206A))
_CONTROL_CODES = {code: repr(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0), *_SEPARATING_OR_REVERSING)}


def printable(text: str) -> str:
    """Escapes the control codes in text, so that it stays on one line and cannot drive a terminal."""
    return text if text.isprintable() else text.translate(_CONTROL_CODES)


class RunLog:
    """Logs the events of a running app. A flood of recoveries is counted, since its lines would say nothing new."""

    def __init__(self) -> None:
        self._recoveries = 0
        self._timer: asyncio.TimerHandle | None = None

    def log(self, event: events.Event) -> None:
        """Logs the event, or counts it for the line that ends this second."""
        if type(event) is events.Recovered:
            self._recoveries += 1
            self._timer = self._timer or asyncio.get_running_loop().call_later(1, self.flush)
            if self._recoveries > _RECOVERIES_A_SECOND:
                return
        log_event(event)

    def flush(self) -> None:
        """Says how many recoveries had no line of their own."""
        if self._timer:
            self._timer.cancel()
        unlogged, self._recoveries, self._timer = self._recoveries - _RECOVERIES_A_SECOND, 0, None
        if unlogged > 0:
            log_event(events.Noted(f"{unlogged:,} more messages succeeded after failing at first, in the last second"))


def log_event(event: events.Event) -> None:
    """Logs an event, if it is of a kind that has a log line."""
    line = _log_line(event)
    if line and logger.isEnabledFor(line[0]):
        extra = {"fields": {"kind": type(event).__name__, **asdict(event)}}
        # `logger.log` would search the stack for its caller, which is always this line.
        record = logger.makeRecord(logger.name, line[0], __file__, 0, printable(line[1]), (), None, "log_event", extra)
        logger.handle(record)


def _log_line(event: events.Event) -> tuple[int, str] | None:
    match event:
        case events.RetryScheduled():  # Retries are only counted. A message gets one line, when it ends.
            return None
        case events.Recovered(cause=""):
            return logging.INFO, f"{event.message} succeeded after {spell_tries(event.tries)}"
        case events.Recovered(cause=cause):
            return logging.INFO, f"{event.message} succeeded after {spell_tries(event.tries)}. Before that: {cause}"
        case events.GaveUp():
            level, outcome = _OUTCOMES[event.outcome]
            cause = spell_error(event.error_type, event.error_message)
            text = f"{event.message} failed after {spell_tries(event.tries)} {outcome}: {cause}"
            advice = _KEY_WAITS if event.holds_key else _KEY_STILL_WAITS if event.keeps_hold else ""
            return level, f"{text.rstrip('.')}. {advice}" if advice else text
        case events.Noted():
            return logging.WARNING if event.warning else logging.INFO, event.text
        case events.ProblemBegan():
            return _SEVERITIES[event.severity], event.text
        case events.ProblemContinues():
            return logging.WARNING, f"Still, after {spell_duration(event.lasted)}: {event.text}"
        case events.ProblemEnded():
            # This is a warning too, so that whoever saw the problem begin also sees it end.
            return logging.WARNING, f"{event.subject}: over after {spell_duration(event.lasted)}"
    return None
