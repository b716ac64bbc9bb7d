"""Who consumes a queue, and which of its slots each member should hold."""

from typing import NamedTuple

from redrive.brokers.sql.database import Database, Presence
from redrive.brokers.sql.format import ALL_SLOTS, CAN_PARK, SLOTS
from redrive.brokers.sql.operations import Holder
from redrive.brokers.sql.topology import Queue
from redrive.brokers.subscription import Subscription

# With these orders one member holds every slot.
EXCLUSIVE_ORDERS = ("partition", "custom")


class Member(NamedTuple):
    """A row of the members table. `slots` is a bit mask."""

    id: int
    presence: str
    ordering: str
    lease: float
    slots: int


def slots_in(mask: int) -> list[int]:
    """The numbers of the slots in a bit mask."""
    return [slot for slot in range(SLOTS) if mask >> slot & 1]


def fair_slots(me: Member, members: list[Member]) -> int:
    """The slots that `me` should hold next: fewer than now, or more from among the free ones."""
    # Orders map messages to slots differently, so only members that agree with the oldest take part.
    sharing = [member.id for member in members if member.ordering == members[0].ordering]
    if me.ordering.removesuffix(CAN_PARK) in EXCLUSIVE_ORDERS:
        del sharing[1:]
    if me.id not in sharing:
        return 0
    quota = SLOTS // len(sharing) + (sharing.index(me.id) < SLOTS % len(sharing))
    free = ALL_SLOTS & ~sum(member.slots for member in members)
    if any(member.slots and member.ordering != me.ordering for member in members):
        free = 0
    return sum(1 << slot for slot in (slots_in(me.slots) + slots_in(free))[:quota])


class GroupMember:
    """This process's row in a group. Each of its methods is safe to repeat after a failure."""

    def __init__(self, database: Database, holder: Holder, presence: Presence) -> None:
        self._database = database
        self.holder = holder
        self.presence = presence

    async def rebalance(self) -> tuple[int, int] | None:
        """Evicts the dead and claims free slots. Returns the slots held and those to give up, or `None` if evicted."""
        while True:
            rows = await self._database.query(
                "SELECT id, presence, ordering, lease, slots FROM redrive_members WHERE queue = $1 ORDER BY id",
                self.holder.queue,
            )
            members = [Member(*row) for row in rows]
            me = next((member for member in members if member.id == self.holder.member), None)
            if me is None:
                return None
            leases = {member.presence: member.lease for member in members if member is not me}
            fair = fair_slots(me, members)
            if leases and (dead := await self.presence.expel_dead(leases)):
                for presence in dead:
                    await self._remove(presence)
            elif fair & ~me.slots:
                await self._claim(fair)
            else:
                return me.slots, me.slots & ~fair

    async def give_up(self, slots: int) -> None:
        """Frees the slots for other members."""
        statement = "UPDATE redrive_members SET slots = slots & $1 WHERE id = $2"
        await self._database.query(statement, ALL_SLOTS & ~slots, self.holder.member)
        await self._database.announce(self.holder.queue)

    async def leave(self) -> None:
        """Leaves the group."""
        await self._remove(self.presence.name)

    async def _claim(self, slots: int) -> None:
        """Takes the slots, unless another member got to one of them first."""
        await self._database.transact(
            f"""UPDATE redrive_members SET slots = {slots} WHERE id = {self.holder.member} AND NOT EXISTS (
                SELECT 1 FROM redrive_members other WHERE queue = {self.holder.queue} AND id != {self.holder.member}
                AND (slots & {slots} != 0 OR (slots != 0 AND ordering != redrive_members.ordering)))"""
        )

    async def _remove(self, presence: str) -> None:
        await self._database.query("DELETE FROM redrive_members WHERE presence = $1", presence)
        await self._database.announce(self.holder.queue)


async def join_group(
    database: Database, subscription: Subscription, queue: Queue, *, ordering: str = ""
) -> GroupMember:
    """Adds a member that holds no slots yet. If that fails halfway, others evict it, since its presence has ended."""
    presence = await database.open_presence(queue.id)
    try:
        await database.query(
            "INSERT INTO redrive_members (queue, presence, ordering, lease) VALUES ($1, $2, $3, $4)",
            *(queue.id, presence.name, (ordering or subscription.order) + CAN_PARK, database.options.lease),
        )
        ((member,),) = await database.query("SELECT max(id) FROM redrive_members WHERE presence = $1", presence.name)
        await database.announce(queue.id)
    except BaseException:
        await presence.close()
        raise
    return GroupMember(database, Holder(member, queue.id, queue.topic, subscription.order == "key"), presence)
