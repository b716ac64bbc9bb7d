"""The shapes of inbound events, and their codec."""

import codecs
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec

from redrive import BadMessage, Json
from redrive_services.respondent_data.domain.model import Case, Shape, Uac
from redrive_services.respondent_data.domain.reading import Unreadable, milliseconds, read

_CONTENT_TYPES = (b"", b"application/octet-stream")
_DAY = 86_400_000

# fmt: off
_Type = Literal[
    "ADDRESS_MODIFIED", "ADDRESS_NOT_VALID", "ADDRESS_TYPE_CHANGED", "APPOINTMENT_REQUESTED", "CASE_CREATED",
    "CASE_UPDATED", "CCS_PROPERTY_LISTED", "FEEDBACK", "FIELD_CASE_UPDATED", "FULFILMENT_CONFIRMED",
    "FULFILMENT_REQUESTED", "NEW_ADDRESS_REPORTED", "QUESTIONNAIRE_LINKED", "REFUSAL_RECEIVED",
    "RESPONDENT_AUTHENTICATED", "RESPONSE_RECEIVED", "SAMPLE_UNIT_VALIDATED", "SURVEY_LAUNCHED", "UAC_CREATED",
    "UAC_UPDATED", "UNDELIVERED_MAIL_REPORTED",
]
_Source = Literal[
    "ACTION_EXPORTER", "ADDRESS_RESOLUTION", "CASE_SERVICE", "CONTACT_CENTRE_API", "FIELDWORK_GATEWAY",
    "NOTIFY_GATEWAY", "RECEIPT_SERVICE", "RESPONDENT_HOME", "SAMPLE_LOADER",
]
# fmt: on


class Header(Shape):
    """The `event` part of an inbound event: its type, sender and time."""

    type: _Type | None = None
    source: _Source | None = None
    channel: Literal["AD", "AR", "CC", "EQ", "FIELD", "PPO", "PQRS", "QM", "RH", "RM", "RO"] | None = None
    date_time: datetime | None = None

    def time(self) -> int | None:
        """Returns the event's time in epoch milliseconds.

        A time over a day ahead counts as now, since it would otherwise make every later event stale.
        """
        if self.date_time is None:
            return None
        stated, now = milliseconds(self.date_time), time.time_ns() // 1_000_000
        return stated if stated < now + _DAY else now


class _CasePayload(Shape):
    collection_case: Case


class CaseEvent(Shape):
    """An event that creates or updates a case."""

    event: Header
    payload: _CasePayload


class _UacPayload(Shape):
    uac: Uac


class UacEvent(Shape):
    """An event that creates or updates a UAC."""

    event: Header
    payload: _UacPayload


class Envelopes(Json):
    """The codec of inbound events."""

    def decoder(self, kind: Any) -> Callable[[bytes, Sequence[tuple[str, bytes | None]]], Any]:
        """Returns a decoder that reads JSON as leniently as the original does."""

        def decode(body: bytes, headers: Sequence[tuple[str, bytes | None]]) -> Any:
            for name, value in headers:
                if name == "content-type" and b"json" not in (value or b"").lower() and value not in _CONTENT_TYPES:
                    raise BadMessage("The content type is not JSON.")
            try:
                return read(kind, msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8)))
            except Unreadable as error:
                raise BadMessage(str(error)) from None
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                raise BadMessage("The body is not JSON in UTF-8.") from None

        return decode
