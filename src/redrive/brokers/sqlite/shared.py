"""The parts of an open broker that its feeds and letter boxes have in common."""

from dataclasses import dataclass

from redrive.brokers.sqlite.database import Database
from redrive.brokers.sqlite.presence import Neighbours
from redrive.brokers.sqlite.publisher import Publisher
from redrive.telemetry.health import Health

CLOSING_PATIENCE = 10.0


@dataclass(frozen=True, slots=True)
class Shared:
    database: Database
    neighbours: Neighbours
    publisher: Publisher
    health: Health
    lease: float
