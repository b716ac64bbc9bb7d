"""The two queues through which cases and UACs arrive."""

import codecs
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec

from redrive import App, BadMessage, DeadLetter, Json, Pause, Policy, Rule, Skip, Unavailable
from redrive.outbox import Contention
from redrive.rabbitmq import Exchange, Queue
from redrive_services.respondent_data.backend import Backend
from redrive_services.respondent_data.domain.events import EXCHANGE
from redrive_services.respondent_data.domain.model import Case, Shape, Uac, is_key
from redrive_services.respondent_data.domain.reading import Unreadable, milliseconds, read
from redrive_services.respondent_data.settings import InboundSettings

CASE_KEY, UAC_KEY = "event.case.update", "event.uac.update"
_DEAD_LETTERS = "events.deadletter.exchange"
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


def queue(name: str, routing_key: str) -> Queue:
    """Describes an inbound queue exactly as the platform declares it."""
    return Queue(
        name,
        type="classic",
        bind=Exchange(EXCHANGE, routing_key),
        arguments={"x-dead-letter-exchange": _DEAD_LETTERS, "x-dead-letter-routing-key": routing_key},
        dead_letters=Queue(f"{name}.dlq", type="classic", bind=Exchange(_DEAD_LETTERS, routing_key, type="direct")),
    )


def add_consumers(app: App, settings: InboundSettings, backend: Backend) -> None:
    """Registers the handlers that store cases and UACs."""
    policy = Policy(
        Rule(Contention, settings.retry, DeadLetter()),
        Rule(Unavailable, Pause(), settings.retry, DeadLetter()),
        Rule(Exception, settings.retry, DeadLetter()),
    )
    # As in the original, a record's later events go on past its dead letter.
    shared: dict[str, Any] = {
        "policy": policy,
        "concurrency": settings.concurrency,
        "codec": Envelopes(),
        "park_for": 0,
    }

    @app.consumer(queue(settings.case_queue, CASE_KEY), order=lambda it: it.payload.collection_case.id, **shared)
    async def store_case(update: CaseEvent) -> None:
        case = update.payload.collection_case
        _check_key(case.id, "id")
        await backend.write(backend.store.put_case, case, update.event.time())

    @app.consumer(queue(settings.uac_queue, UAC_KEY), order=lambda it: it.payload.uac.uac_hash, **shared)
    async def store_uac(update: UacEvent) -> None:
        uac = update.payload.uac
        if len(qid := uac.questionnaire_id or "") > 2 and qid[:2] in settings.dropped_prefixes:
            raise Skip
        _check_key(uac.uac_hash, "uacHash")
        uac.case_id = uac.case_id or None
        if uac.case_id:
            _check_key(uac.case_id, "caseId")
        await backend.write(backend.store.put_uac, uac, update.event.time())


def _check_key(text: str, name: str) -> None:
    if not is_key(text):
        raise BadMessage(f"`{name}` cannot be a document's id: it needs 1 to 1,500 bytes, with no slash or NUL.")
