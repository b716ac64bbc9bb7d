"""Plays the census platform: makes the events that it would send, and sends them."""

import hashlib
from typing import Any

from redrive import App
from redrive_services.common.sending import connected
from redrive_services.respondent_data.domain.events import envelope, json_to
from redrive_services.respondent_data.domain.model import Case, Uac
from redrive_services.respondent_data.settings import Settings
from redrive_services.respondent_data.tools.shell import has_routing_keys


def hash_of(code: str) -> str:
    """Hashes an access code as the web client does."""
    return hashlib.sha256("".join(code.split()).upper().encode()).hexdigest()


def event_for(record: Case | Uac) -> dict[str, Any]:
    """Builds the platform's event for a case or a UAC."""
    type, name = ("CASE_UPDATED", "collectionCase") if isinstance(record, Case) else ("UAC_UPDATED", "uac")
    return envelope(type, {name: record}, "CASE_SERVICE", "RM")


async def send(settings: Settings, record: Case | Uac, routing_key: str) -> None:
    """Publishes the event for a case or a UAC to the service's queue."""
    if isinstance(record, Case):
        topic, key = settings.inbound.case_queue, record.id
    else:
        topic, key = settings.inbound.uac_queue, record.questionnaire_id or ""
    async with connected(app := App("respondent-data-generator"), settings.broker):
        await app.publish(json_to(routing_key) if has_routing_keys(settings) else topic, event_for(record), key=key)
