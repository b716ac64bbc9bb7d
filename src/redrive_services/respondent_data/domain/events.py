"""The six events that the service sends."""

import uuid
from datetime import UTC, datetime
from typing import Any

from redrive.outbox import Outgoing
from redrive.rabbitmq import Exchange
from redrive_services.respondent_data.domain.model import Address, Case, Contact, ShortAddress, Uac

ROUTING_KEYS = {
    "RESPONDENT_AUTHENTICATED": "event.response.authentication",
    "SURVEY_LAUNCHED": "event.response.authentication",
    "QUESTIONNAIRE_LINKED": "event.questionnaire.update",
    "NEW_ADDRESS_REPORTED": "event.case.address.update",
    "ADDRESS_MODIFIED": "event.case.address.update",
    "FULFILMENT_REQUESTED": "event.fulfilment.request",
}
EXCHANGE = "events"


def json_to(routing_key: str) -> Exchange:
    """Returns the destination for JSON events with this routing key."""
    return Exchange(EXCHANGE, routing_key, content_type="application/json", content_encoding="UTF-8")


DESTINATIONS = {type: json_to(routing_key) for type, routing_key in ROUTING_KEYS.items()}
HEADERS = {
    type: [("__TypeId__", f"uk.gov.ons.ctp.common.event.model.{type.title().replace('_', '')}Event")]
    for type in ROUTING_KEYS
}


def envelope(type: str, payload: object, source: str = "RESPONDENT_HOME", channel: str = "RH") -> dict[str, Any]:
    """Wraps a payload in the platform's event header, with the time and a new transaction id."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    header = {"type": type, "source": source, "channel": channel, "dateTime": now, "transactionId": str(uuid.uuid4())}
    return {"event": header, "payload": payload}


def _event(type: str, key: str | None, payload: object, channel: str = "RH") -> Outgoing:
    """Builds an event for the outbox.

    Events with one key are sent in order. The key travels with them, so it is never a UAC's hash.
    """
    body = envelope(type, payload, channel=channel)
    # A write whose answer was lost is made again, and its second copy of the event must pass for a repeat.
    return Outgoing(DESTINATIONS[type], body, key, HEADERS[type], id=body["event"]["transactionId"])


def respondent_authenticated(uac: Uac, case: Case | None, *, after: Case | None = None) -> Outgoing:
    """Builds the event that a UAC was used. `after` is another case, whose events this one must follow."""
    response = {"questionnaireId": uac.questionnaire_id, "caseId": case and case.id}
    key = about.id if (about := after or case) else None
    return _event("RESPONDENT_AUTHENTICATED", key, {"response": response})


def survey_launched(questionnaire_id: str, case_id: str, agent_id: str) -> Outgoing:
    """Builds the event that a questionnaire was opened."""
    response = {"questionnaireId": questionnaire_id, "caseId": case_id, "agentId": agent_id}
    return _event("SURVEY_LAUNCHED", case_id, {"response": response}, "AD" if agent_id else "RH")


def questionnaire_linked(uac: Uac, primary: Case, individual: Case | None) -> Outgoing:
    """Builds the event that a UAC was linked to a case."""
    link = {
        "questionnaireId": uac.questionnaire_id,
        "caseId": primary.id,
        "individualCaseId": individual and individual.id,
    }
    return _event("QUESTIONNAIRE_LINKED", primary.id, {"uac": link})


def new_address_reported(case: Case, capacity: int | None) -> Outgoing:
    """Builds the event that a case was created for a new address."""
    reported = {
        "id": case.id,
        "caseType": case.case_type,
        "survey": case.survey,
        "collectionExerciseId": case.collection_exercise_id,
        "ceExpectedCapacity": capacity,
        "address": case.address,
        **dict.fromkeys(("organisationName", "fieldCoordinatorId", "fieldOfficerId")),
    }
    return _event("NEW_ADDRESS_REPORTED", case.id, {"newAddress": {"sourceCaseId": None, "collectionCase": reported}})


def address_modified(case: Case, new: Address) -> Outgoing:
    """Builds the event that a respondent has corrected a case's address."""
    modification = {
        "collectionCase": {"id": case.id, "caseType": None, "ceExpectedCapacity": None},
        "originalAddress": _short(case.address),
        "newAddress": _short(new),
    }
    return _event("ADDRESS_MODIFIED", case.id, {"addressModification": modification})


def fulfilment_requested(code: str, case: Case, contact: Contact, *, individual: bool) -> Outgoing:
    """Builds the event that a product was ordered."""
    request = {
        "fulfilmentCode": code,
        "caseId": case.id,
        "individualCaseId": str(uuid.uuid4()) if individual and case.case_type == "HH" else None,
        "contact": contact,
    }
    # No later event depends on an order, and the original's instructions set up no queue for orders.
    return _event("FULFILMENT_REQUESTED", case.id, {"fulfilmentRequest": request})._replace(unroutable_holds_key=False)


def _short(address: Address) -> ShortAddress:
    return ShortAddress(*(getattr(address, name) for name in ShortAddress.__struct_fields__))
