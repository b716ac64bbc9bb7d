"""Who consumes a queue, and which of its slots each member should hold. These run on the database's thread."""

import time
from sqlite3 import Connection
from typing import NamedTuple

import msgspec

from redrive.brokers.sqlite.presence import EVICTED, GROUP_CHANGED, Neighbours
from redrive.brokers.sqlite.schema import ALL_SLOTS, SLOTS

# With these orders one member holds every slot.
EXCLUSIVE = ("partition", "custom")

# A longer gap between two looks may mean that we were stopped ourselves, or the machine was.
_LONGEST_WATCH = 1.0


class Member(NamedTuple):
    id: int
    presence: str
    ordering: str
    lease: float
    slots: int


def slots_in(mask: int) -> list[int]:
    return [slot for slot in range(SLOTS) if mask >> slot & 1]


def fair_slots(me: Member, members: list[Member]) -> int:
    """The slots that `me` should hold next: fewer than now, or more from among the free ones."""
    # Orders map messages to slots differently, so only members that agree with the oldest take part.
    sharing = [member.id for member in members if member.ordering == members[0].ordering]
    if me.ordering in EXCLUSIVE:
        del sharing[1:]
    if me.id not in sharing:
        return 0
    quota = SLOTS // len(sharing) + (sharing.index(me.id) < SLOTS % len(sharing))
    free = ALL_SLOTS & ~sum(member.slots for member in members)
    if any(member.slots and member.ordering != me.ordering for member in members):
        free = 0
    return sum(1 << slot for slot in (slots_in(me.slots) + slots_in(free))[:quota])


class Membership:
    def __init__(
        self, connection: Connection, neighbours: Neighbours, queue: int, presence: str, ordering: str, lease: float
    ) -> None:
        self._neighbours = neighbours
        self._queue = queue
        self._looked_at = time.monotonic()
        # For each other member, its last pulse and for how long we have watched it stand still.
        self._silences: dict[int, tuple[int | None, float]] = {}
        self.id: int = (
            connection.execute(
                "INSERT INTO redrive_members (queue, presence, ordering, lease) VALUES (?, ?, ?, ?)",
                (queue, presence, ordering, lease),
            ).lastrowid
            or 0
        )
        self._announce()

    def review(self, connection: Connection) -> tuple[int, int] | None:
        """Evicts the dead and claims free slots. Returns the slots held and those to give up, or `None` if evicted."""
        members = self._read(connection)
        me = next((member for member in members if member.id == self.id), None)
        if me is None:
            return None
        for member in self._gone([member for member in members if member is not me]):
            self._evict(connection, member)
            members.remove(member)
        fair = fair_slots(me, members)
        if fair & ~me.slots:
            claimed = connection.execute(
                """UPDATE redrive_members SET slots = :slots WHERE id = :me AND NOT EXISTS (
                    SELECT 1 FROM redrive_members WHERE queue = :queue AND id != :me
                    AND (slots & :slots OR (slots AND ordering != :ordering)))""",
                {"slots": fair, "me": self.id, "queue": self._queue, "ordering": me.ordering},
            ).rowcount
            return (fair, 0) if claimed else self.review(connection)
        return me.slots, me.slots & ~fair

    def give_up(self, connection: Connection, slots: int) -> None:
        connection.execute("UPDATE redrive_members SET slots = slots & ~? WHERE id = ?", (slots, self.id))
        self._announce()

    def leave(self, connection: Connection) -> None:
        connection.execute("DELETE FROM redrive_members WHERE id = ?", (self.id,))
        self._announce()

    def _announce(self) -> None:
        self._neighbours.signal_queues([self._queue], GROUP_CHANGED)

    def _read(self, connection: Connection) -> list[Member]:
        (rows,) = connection.execute(
            """SELECT json_group_array(json_array(id, presence, ordering, lease, slots))
            FROM redrive_members WHERE queue = ?""",
            (self._queue,),
        ).fetchone()
        return sorted(msgspec.json.decode(rows, type=list[Member]))

    def _gone(self, others: list[Member]) -> list[Member]:
        """Silence is timed by the watcher, so no two clocks are compared and a clock that jumps evicts nobody."""
        now = time.monotonic()
        watched, self._looked_at = min(now - self._looked_at, _LONGEST_WATCH), now
        before, self._silences = self._silences, {}
        gone = []
        for member in others:
            pulse = self._neighbours.pulse(member.presence)
            last_pulse, silence = before.get(member.id, (None, 0.0))
            silence = silence + watched if pulse == last_pulse else 0.0
            self._silences[member.id] = (pulse, silence)
            if pulse is None or silence >= member.lease:
                gone.append(member)
        return gone

    def _evict(self, connection: Connection, member: Member) -> None:
        connection.execute("DELETE FROM redrive_members WHERE id = ?", (member.id,))
        self._neighbours.signal(member.presence, EVICTED)
        self._neighbours.remove(member.presence)
        self._announce()
