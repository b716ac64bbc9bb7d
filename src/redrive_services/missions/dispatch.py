"""What commands and location updates do to missions. Every step is safe to repeat."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from decimal import Decimal
from weakref import WeakValueDictionary

import msgspec

from redrive import BadMessage, Skip
from redrive.codecs import CloudEvent
from redrive_services.missions.inbound import Skipped
from redrive_services.missions.model import (
    COMPLETED,
    CREATED,
    UPDATED,
    CreateMissionCommand,
    Location,
    Mission,
    ResponderLocationUpdatedEvent,
    encode,
)
from redrive_services.missions.planner import Planner
from redrive_services.missions.stores import Store

EVENTS = {CREATED: "MissionStartedEvent", UPDATED: "MissionPickedUpEvent", COMPLETED: "MissionCompletedEvent"}
# Each responder status maps to the mission's new status, and to the statuses in which it comes too late.
TRANSITIONS = {"PICKEDUP": (UPDATED, (UPDATED, COMPLETED)), "DROPPED": (COMPLETED, (COMPLETED,))}

_LONGEST_KEY = 1000
_LARGEST_COORDINATE = 10**9

# This function takes the event's type, its id and the mission.
Publish = Callable[[str, str, Mission], Awaitable[None]]


class Dispatch:
    """The handlers of commands and location updates.

    A change that calls for an event is stored with a note that the event is unsent, until the broker has confirmed it.
    """

    store: Store

    def __init__(self, planner: Planner, publish: Publish) -> None:
        self._planner, self._publish = planner, publish
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def create_mission(self, command: CloudEvent[CreateMissionCommand]) -> None:
        """Plans, stores and announces a mission. A repeated command only sends an event that is still unsent."""
        mission = _mission_of(command)
        async with self._locks.setdefault(mission.key, asyncio.Lock()):
            stored = await self.store.get(mission.key)
            if stored and stored.trip == mission.trip and (command.data.id is None or stored.id == mission.id):
                if stored.id != mission.id:
                    # Without this note, the repeat would pass for new if it came again after a later mission.
                    await self.store.add_note(_replaced_note(mission))
                if not await self.store.has_note(_unsent_note(stored, CREATED)):
                    raise Skip
                mission = stored
            elif stored and await self.store.has_note(_replaced_note(mission)):
                raise Skip
            else:
                mission.steps += await self._planner.steps(mission.trip)
                if stored:
                    await self.store.add_note(_replaced_note(stored))
                await self.store.put(mission, note=_unsent_note(mission, CREATED))
            await self._announce(mission, CREATED)

    async def update_location(self, event: CloudEvent[ResponderLocationUpdatedEvent]) -> None:
        """Adds a location to a mission's history, and announces a pick-up or a drop-off."""
        update = event.data
        key = _checked_key(f"{update.incident_id}:{update.responder_id}")
        status, too_late = TRANSITIONS.get(update.status, (None, ()))
        async with self._locks.setdefault(key, asyncio.Lock()):
            if (mission := await self.store.get(key)) is None:
                raise Skipped("There is no mission for this incident and responder.")
            location = Location(update.lat, update.lon, time.time_ns() // 10**6)
            if status and mission.status.upper() not in too_late:
                mission.responder_location_history.append(location)
                mission.status = status
                await self.store.put(mission, note=_unsent_note(mission, status))
                await self._announce(mission, status)
            elif status and await self.store.has_note(_unsent_note(mission, status)):
                await self._announce(mission, status)
            else:
                mission.responder_location_history.append(location)
                await self.store.put(mission)

    async def _announce(self, mission: Mission, status: str) -> None:
        # The note's name is the event's id too, so that consumers can tell a repeat.
        note = _unsent_note(mission, status)
        await self._publish(EVENTS[status], note, msgspec.structs.replace(mission, status=status))
        await self.store.drop_note(note)


def _mission_of(command: CloudEvent[CreateMissionCommand]) -> Mission:
    given = command.data
    fields = msgspec.structs.asdict(given)
    coordinates = (value for value in fields.values() if isinstance(value, Decimal))
    if not all(number.is_finite() and number.copy_abs() < _LARGEST_COORDINATE for number in coordinates):
        raise BadMessage(f"A coordinate is not a number, or is {_LARGEST_COORDINATE:,} or more.")
    fields.update(
        # The id is derived from the command, so that two processes which both get it make the same mission.
        id=_uuid_of(command.source, command.id, given) if given.id is None else str(given.id),
        incident_id=str(given.incident_id),
        responder_id=str(given.responder_id),
        responder_location_history=given.responder_location_history or [],
        steps=given.steps or [],
    )
    mission = Mission(**fields)
    _checked_key(mission.key)
    return mission


def _checked_key(key: str) -> str:
    if len(key.encode()) > _LONGEST_KEY or "\0" in key:
        raise BadMessage(f"incidentId and responderId hold U+0000, or more than {_LONGEST_KEY:,} bytes together.")
    return key


def _unsent_note(mission: Mission, status: str) -> str:
    """Returns the note which says that this status's event has not been confirmed yet."""
    return _uuid_of("owed", mission.key, mission.id, mission.trip, status)


def _replaced_note(mission: Mission) -> str:
    """Returns the note which says that this mission has been replaced, so its command must not replace another."""
    return _uuid_of("replaced", mission.key, mission.id, mission.trip)


def _uuid_of(*parts: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, encode(parts).decode()))
