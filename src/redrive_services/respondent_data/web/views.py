"""The bodies of replies. Every field is always there, since the web client indexes them directly."""

from typing import Any

from redrive_services.respondent_data.domain import establishments
from redrive_services.respondent_data.domain.model import Address, Case, Uac
from redrive_services.respondent_data.domain.reading import as_uprn

View = dict[str, Any]


def uac_view(uac: Uac, case: Case | None) -> View:
    """Returns the reply's body for a UAC and its case."""
    return {
        "uacHash": uac.uac_hash,
        "active": (uac.active or "").lower() == "true",
        "caseStatus": "OK" if case else "UNLINKED",
        "questionnaireId": uac.questionnaire_id,
        "formType": uac.form_type,
        "caseId": case and case.id,
        "caseType": case and case.case_type,
        "collectionExerciseId": case and case.collection_exercise_id,
        "handDelivery": case is not None and case.hand_delivery,
        "region": case and case.address.region,
        "estabType": case and case.address.estab_type,
        "address": case and _lines(case.address),
    }


def case_view(case: Case) -> View:
    """Returns the reply's body for a case."""
    address = case.address
    unstated = "HOUSEHOLD" if case.case_type == "HH" else establishments.OTHER
    return {
        "caseId": case.id,
        "caseRef": case.case_ref,
        "caseType": case.case_type,
        "addressType": address.address_type,
        **_lines(address),
        "region": address.region,
        "addressLevel": address.address_level,
        "estabType": establishments.name_of(address.estab_type) if address.estab_type else unstated,
    }


def plain_uprn(stored: str | None) -> str | None:
    """Returns a stored UPRN without leading zeros, or unchanged if it is not a number."""
    try:
        return as_uprn(stored)
    except ValueError:
        return stored


def _lines(address: Address) -> View:
    return {
        "uprn": plain_uprn(address.uprn),
        "addressLine1": address.address_line1,
        "addressLine2": address.address_line2,
        "addressLine3": address.address_line3,
        "townName": address.town_name,
        "postcode": address.postcode,
    }
