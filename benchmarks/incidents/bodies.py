"""The messages' bodies. Each holds its number as text, so it can be found in whatever a library has wrapped it in."""

import re
from collections.abc import Iterable

from benchmarks.incidents.catalogue import Incident

_NUMBER = re.compile(rb'"number": ?(\d+)')


def fields_of(incident: Incident, number: int) -> dict[str, int]:
    return {"number": number, "tenant": incident.tenant(number) if incident.tenant else 0}


def spoiled_if_due(incident: Incident, number: int, body: bytes) -> bytes:
    """Returns the body, made invalid as JSON if the incident says that this message does not decode."""
    return b"v2:" + body if number in incident.undecodable else body


def numbers_in(bodies: Iterable[bytes]) -> set[int]:
    return {int(number) for body in bodies for number in _NUMBER.findall(body)}
