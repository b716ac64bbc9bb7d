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
    lat: float
    lon: float
    way_point: bool = False
    destination: bool = False


class Location(Struct, gc=False):
    lat: float
    lon: float
    timestamp: int


class Mission(Struct, rename="camel"):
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
        return f"{self.incident_id}:{self.responder_id}"

    @property
    def is_active(self) -> bool:
        return self.status.upper() in (CREATED, UPDATED)

    @property
    def trip(self) -> tuple[Point, Point, Point]:
        return (
            (self.responder_start_long, self.responder_start_lat),
            (self.incident_long, self.incident_lat),
            (self.destination_long, self.destination_lat),
        )


class CreateMissionCommand(Struct, rename="camel"):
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
    try:
        return _decode(document)
    except (msgspec.DecodeError, UnicodeDecodeError):
        logger.warning("An entry in the store is not a mission, and is passed over.")
        return None
