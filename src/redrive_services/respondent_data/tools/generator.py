"""Plays the rest of the platform: makes the events that it would send, and watches those that it would receive."""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from redrive import App
from redrive.rabbitmq import Exchange, Queue
from redrive_services.common.sending import connected
from redrive_services.respondent_data.domain.events import EXCHANGE, ROUTING_KEYS, envelope, json_to
from redrive_services.respondent_data.domain.model import Case, Uac
from redrive_services.respondent_data.inbound import CASE_KEY, UAC_KEY
from redrive_services.respondent_data.settings import Settings

_DRAIN_TIMEOUT = 15
_OBSERVER = "respondent-data-observer"
_HOUR_MS = 3_600_000


def hash_of(code: str) -> str:
    """Hashes an access code as the web client does."""
    return hashlib.sha256("".join(code.split()).upper().encode()).hexdigest()


def now() -> datetime:
    """Returns the time in UTC, to the second."""
    return datetime.now(UTC).replace(microsecond=0)


def event_for(record: Case | Uac) -> dict[str, Any]:
    """Builds the platform's event for a case or a UAC."""
    type, name = ("CASE_UPDATED", "collectionCase") if isinstance(record, Case) else ("UAC_UPDATED", "uac")
    return envelope(type, {name: record}, "CASE_SERVICE", "RM")


async def send(settings: Settings, record: Case | Uac) -> None:
    """Publishes the event for a case or a UAC to the service's queue."""
    inbound = settings.inbound
    name, routing_key = (inbound.case_queue, CASE_KEY) if isinstance(record, Case) else (inbound.uac_queue, UAC_KEY)
    key = record.id if isinstance(record, Case) else record.questionnaire_id
    app = App(_OBSERVER)
    async with connected(app, settings.broker):
        await app.publish(json_to(routing_key) if _has_routing_keys(settings) else name, event_for(record), key=key)


async def observe(settings: Settings, seen: Callable[[bytes], object], wait: float) -> int:
    """Passes on the events sent since the last look, having waited up to `wait` for the first. Returns how many."""
    # The queue goes after an hour unused, so that a forgotten one cannot fill the broker.
    arguments = {"x-expires": _HOUR_MS, "x-dead-letter-exchange": None, "x-dead-letter-routing-key": None}
    bindings = [Exchange(EXCHANGE, routing_key) for routing_key in dict.fromkeys(ROUTING_KEYS.values())]
    source = (
        Queue(_OBSERVER, type="classic", bind=bindings, arguments=arguments)
        if _has_routing_keys(settings)
        else EXCHANGE
    )
    app, arrived, count = App(_OBSERVER), asyncio.Event(), 0

    @app.consumer(source, order="partition", park_for=0)
    async def note(body: bytes) -> None:
        nonlocal count
        seen(body)
        count += 1
        arrived.set()

    async with connected(app, settings.broker) as runtime:
        with suppress(TimeoutError):
            await asyncio.wait_for(arrived.wait(), wait)
        with suppress(TimeoutError):  # A busy service never stops sending.
            await asyncio.wait_for(runtime.until_idle(), _DRAIN_TIMEOUT)
    return count


def _has_routing_keys(settings: Settings) -> bool:
    """Whether the broker has routing keys. Only RabbitMQ does; elsewhere each queue, and the exchange, is a topic."""
    return settings.broker.lower().startswith("amqp")
