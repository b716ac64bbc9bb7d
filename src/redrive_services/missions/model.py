"""The mission document, and the two messages that change it."""

import logging
from decimal import Decimal
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

logger = logging.getLogger("redrive.services")

CREATED, UPDATED, COMPLETED = "CREATED", "UPDATED", "COMPLETED"

Word = Annotated[str, Meta(pattern=r"\S")]
# Longitude and latitude, as MapBox orders them.
Point = tuple[Decimal, Decimal]

encode = msgspec.json.Encoder(decimal_format="number").encode


class Step(Struct, rename="camel", gc=False):
    """One point of a mission's route."""

    lat: float
    lon: float
    way_point: bool = False
    destination: bool = False


class Location(Struct, gc=False):
    """Where a responder was at one time, in epoch milliseconds."""

    lat: float
    lon: float
    timestamp: int


class Mission(Struct, rename="camel"):
    """A responder's journey to an incident and on to a destination, as it is stored and served."""

    id: str
    incident_id: str
    responder_id: str
    responder_start_lat: Decimal
    responder_start_long: Decimal
    incident_lat: Decimal
    incident_long: Decimal
    destination_lat: Decimal
    destination_long: Decimal
    responder_location_history: list[Location] = []
    status: str = CREATED
    steps: list[Step] = []

    @property
    def key(self) -> str:
        """The mission's key in the store, which is INCIDENT:RESPONDER."""
        return f"{self.incident_id}:{self.responder_id}"

    @property
    def is_active(self) -> bool:
        """Whether the mission has yet to be completed."""
        return self.status.upper() in (CREATED, UPDATED)

    @property
    def trip(self) -> tuple[Point, Point, Point]:
        """The start, the incident and the destination."""
        return (
            (self.responder_start_long, self.responder_start_lat),
            (self.incident_long, self.incident_lat),
            (self.destination_long, self.destination_lat),
        )


class CreateMissionCommand(Struct, rename="camel"):
    """The payload of a command to start a mission."""

    incident_id: Word | int | float
    responder_id: Word | int | float
    responder_start_lat: Decimal
    responder_start_long: Decimal
    incident_lat: Decimal
    incident_long: Decimal
    destination_lat: Decimal
    destination_long: Decimal
    id: str | int | None = None
    responder_location_history: list[Location] | None = None
    steps: list[Step] | None = None


class ResponderLocationUpdatedEvent(Struct, rename="camel"):
    """The payload of a report of where a responder is."""

    responder_id: Word
    mission_id: Word
    incident_id: Word
    status: Word
    lat: float
    lon: float
    human: bool
    continues: bool = field(name="continue")


_decode = msgspec.json.Decoder(Mission).decode


def parse_stored(document: str | bytes) -> Mission | None:
    """Decodes a stored mission. Anything else is logged, and gives `None`."""
    try:
        return _decode(document)
    except (msgspec.DecodeError, UnicodeDecodeError):
        logger.warning("An entry in the store is not a mission, and is passed over.")
        return None
