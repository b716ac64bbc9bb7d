"""Sends Sentry one event for each dead letter, if the app has called `sentry_sdk.init`.

A log record cannot carry the exception, since every other log handler would then print its text unredacted.
"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from redrive.message import Message

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint


def sentry_if_wanted(consumer: str, redact: Callable[[str], str]) -> Callable[[BaseException, Message], None] | None:
    """Returns the dead-letter hook that reports to Sentry, or `None` if the app has not set Sentry up."""
    if "sentry_sdk" not in sys.modules:
        return None
    import sentry_sdk
    from sentry_sdk.scope import add_global_event_processor, global_event_processors

    if not sentry_sdk.is_initialized():
        return None
    if _drop_log_line not in global_event_processors:
        add_global_event_processor(_drop_log_line)

    def sentry(error: BaseException, message: Message) -> None:
        def redacted(event: "Event", _: "Hint") -> "Event":
            for exception in event.get("exception", {}).get("values", ()):
                exception["value"] = redact(exception.get("value") or "")
                # Local variables hold the body and the key.
                for frame in (exception.get("stacktrace") or {}).get("frames", ()):
                    frame.pop("vars", None)
            return event

        # Sentry marks an exception that it has seen and then drops it, but several messages may fail with the same one.
        vars(error).pop("_handled_by_sentry", None)
        with sentry_sdk.new_scope() as scope:
            scope.set_tag("redrive.consumer", consumer)
            scope.set_context("message", {"id": message.id, "tries": message.attempt, "replayed": message.replayed})
            scope.add_event_processor(redacted)
            scope.capture_exception(error)

    return sentry


def _drop_log_line(event: "Event", hint: "Hint") -> "Event | None":
    """Sentry may make an event of each logged error, as version 2 does by default, and report a letter twice."""
    record = hint.get("log_record")
    is_dead_letter = record and record.name == "redrive" and getattr(record, "fields", {}).get("outcome") == "error"
    return None if is_dead_letter else event
