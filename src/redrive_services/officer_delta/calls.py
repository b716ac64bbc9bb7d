"""The API calls that a delta asks for."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from redrive import BadMessage
from redrive_services.officer_delta.delta import Deletion, Envelope, Officer, read_delta
from redrive_services.officer_delta.mapping.transform import full_record
from redrive_services.officer_delta.mapping.values import hashed, required

# Any other character could send the call, with our API key, to another path.
_COMPANY_NUMBER = re.compile(r"[A-Za-z0-9_-]{1,100}")
_LONGEST_HEADER = 4096


class Call(NamedTuple):
    """One HTTP request to the appointments API."""

    method: str
    path: str
    headers: dict[str, str]
    body: bytes | None


def calls_for(envelope: Envelope, ids: dict[str, object]) -> Iterator[Call]:
    """Yields a delta's calls one at a time, so that the officers before a bad one are still sent.

    It keeps the current officer's ids in `ids`, for logs.
    """
    delta = read_delta(envelope)
    common = {"X-Request-Id": _header(envelope.context_id, "context_id")}
    if isinstance(delta, Deletion):
        path = _path(delta, ids)
        if not (delta.delta_at or "").strip():
            raise BadMessage("delta_at is absent or blank")
        headers = {"X-DELTA-AT": _header(delta.delta_at or "", "delta_at"), "X-OFFICER-ID": hashed(delta.officer_id)}
        yield Call("DELETE", path, common | headers, None)
        return
    for listed in delta.officers:
        officer = required(listed, "An element of officers")
        path, body = _path(officer, ids), msgspec.json.encode(full_record(officer, delta.delta_at))
        yield Call("PUT", path, common | {"Content-Type": "application/json"}, body)


def company_of(envelope: Envelope) -> str | None:
    """Returns the company number of a delta's first officer, or `None` if there is none or the delta is unreadable."""
    try:
        delta = read_delta(envelope)
    except BadMessage:
        return None
    first = delta if isinstance(delta, Deletion) else next(iter(delta.officers), None)
    return first.company_number if first else None


def _path(subject: Officer | Deletion, ids: dict[str, object]) -> str:
    appointment_id = hashed(subject.internal_id)
    ids.update(
        company_number=subject.company_number,
        officer_id=subject.officer_id,
        internal_id=subject.internal_id,
        appointment_id=appointment_id,
    )
    required(subject.internal_id, "internal_id")
    if not _COMPANY_NUMBER.fullmatch(required(subject.company_number, "company_number")):
        raise BadMessage("company_number cannot be part of a path: it must be letters and digits")
    return f"/company/{subject.company_number}/appointments/{appointment_id}/full_record"


def _header(value: str, key: str) -> str:
    if not value.isprintable() or len(value) > _LONGEST_HEADER:
        raise BadMessage(f"{key} cannot be sent as a header: it has control codes, or is too long")
    return value
