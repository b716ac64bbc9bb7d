"""Sends every log record to standard error: ours, the handlers' and their libraries', by `logging` or structlog."""

import logging
import sys
import time
from functools import lru_cache
from typing import Any, Literal

import structlog
from structlog.typing import EventDict

from redrive.telemetry.logs import printable
from redrive.telemetry.redact import scrub

LogLevel = Literal["debug", "info", "warning", "error", "critical"]
LogFormat = Literal["auto", "text", "json"]

# These log a line for each request, some with bodies and credentials in it.
_CHATTY = ("httpcore", "httpx", "uvicorn", "watchfiles")
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime", "fields", "color_message"}


def configure_logs(level: LogLevel, style: LogFormat) -> None:
    """Sends all logs to standard error.

    Call before importing the user's code, so that its `logging.basicConfig()` adds no second handler.
    """
    readable = style == "text" or (style == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Readable() if readable else _Json())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))
    structlog.configure(
        processors=[_to_logging],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(logging.root.level),
        cache_logger_on_first_use=True,
    )


def _to_logging(_: object, __: str, event: EventDict) -> dict[str, Any]:
    return {"msg": event.pop("event", ""), "exc_info": event.pop("exc_info", None), "extra": {"fields": event}}


class _Formatter(logging.Formatter):
    """The base of both log formats. structlog's `ProcessorFormatter` is slower, since it copies each record."""

    def event(self, record: logging.LogRecord, timestamp: str, fields: dict[str, Any]) -> EventDict:
        event = {
            "timestamp": timestamp,
            "level": record.levelname.lower(),
            "logger": record.name,
            "event": scrub(record.getMessage()),
        }
        event = {**event, **fields, **event}
        if record.exc_info and record.exc_info[0]:
            event["exception"] = scrub(self.formatException(record.exc_info))
        return event

    def fields(self, record: logging.LogRecord) -> dict[str, Any]:
        values = vars(record)
        fields = values.get("fields")
        if record.name == "redrive":
            return fields or {}
        extra = {name: value for name, value in values.items() if name not in _NOT_EXTRA}
        extra.update(fields if isinstance(fields, dict) else {} if fields is None else {"fields": fields})
        return {**structlog.contextvars.get_contextvars(), **extra}


class _Json(_Formatter):
    _render = structlog.processors.JSONRenderer()

    def format(self, record: logging.LogRecord) -> str:
        timestamp = f"{_utc_second(int(record.created))}.{int(record.msecs):03}Z"
        return str(self._render(None, "", self.event(record, timestamp, self.fields(record))))


class _Readable(_Formatter):
    def __init__(self) -> None:
        super().__init__()
        colors = sys.stderr.isatty()
        self._render = structlog.dev.ConsoleRenderer(0, colors=colors, repr_native_str=True, sort_keys=False)

    def format(self, record: logging.LogRecord) -> str:
        ours = record.name == "redrive"  # Our sentences already say what their fields hold.
        event = self.event(record, self.formatTime(record, "%H:%M:%S"), {} if ours else self.fields(record))
        event["event"] = printable(event["event"])
        if ours:
            del event["logger"]
        if "exception" in event:
            event["exception"] = "\n".join(f"  {printable(line)}" for line in str(event["exception"]).split("\n"))
        return self._render(None, "", event)


@lru_cache(maxsize=1)
def _utc_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
