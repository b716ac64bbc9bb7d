"""Keeps delayed messages from the engine, and passes them through the retry destinations until they are due."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from operator import attrgetter, itemgetter

from msgspec.structs import replace

from redrive.brokers.port import ParkingLot, Transport, TransportSettings
from redrive.brokers.records import Delivery, Failure, Shard, no_failure
from redrive.brokers.shared.delays import DUE_HEADER, due_time, ladder_for, with_ladder
from redrive.brokers.shared.membership import ShardOwner
from redrive.brokers.subscription import Subscription
from redrive.errors import ConfigError
from redrive.policy.backoff import Backoff

# A hop may end this much after the due time, so that a delay of an hour is one hop though a moment of it has passed.
_SLACK = 0.5
# Without a ladder, a message is copied this often, so that it outlives its destination's retention.
_HOP_WITHOUT_LADDER = 3600.0
_LOOK_FOR_LADDER_EVERY = 300.0
# The messages that are being copied may fill this part of the consumer's look-ahead, and so may those that wait.
_PART_OF_LOOK_AHEAD = 0.125
_COPY_TIMEOUT_AT_HAND_OVER = 5.0
_BACKOFF = Backoff(0.5, max=5)

_headers_of, _name_of = attrgetter("headers"), itemgetter(0)


class DelayedMessages:
    """The fetched messages that need another hop. It stands between a feed and the owner of the feed's shards.

    `move` copies a delivery to a retry destination and settles it. `on_change` is called with a shard that has become
    full or has room again, and with `None` when there is other news for a fetch.
    """

    def __init__(
        self,
        transport: Transport,
        settings: TransportSettings,
        subscription: Subscription,
        move: Callable[[Delivery, Failure], Awaitable[None]],
        on_change: Callable[[Shard | None], None],
    ) -> None:
        self.owner: ShardOwner
        # It gains the ladder's delays once their destinations are known to exist.
        self.subscription = subscription
        # The shards that must not be fetched from, since their share is taken by messages that wait.
        self.full: set[Shard] = set()
        self._transport = transport
        self._settings = settings
        self._wall = settings.clock.wall
        self._move = move
        self._on_change = on_change
        self._max_count = subscription.max_messages * _PART_OF_LOOK_AHEAD
        self._max_size = subscription.max_bytes * _PART_OF_LOOK_AHEAD
        self._shards: set[Shard] = set()
        self._tasks: dict[Delivery, asyncio.Task[None]] = {}
        self._copying: set[Delivery] = set()
        self._copying_size = 0
        self._waiting_count: Counter[Shard] = Counter()
        self._waiting_size: Counter[Shard] = Counter()
        # Those that fell due before they could be copied, and now go to the engine.
        self._due: list[Delivery] = []
        self._ladder: tuple[float, ...] = ()
        self._looking = asyncio.Lock()
        self._next_look = 0.0
        self._refused: set[Delivery] = set()
        self._subject = f"The failure to store the delayed messages of {subscription.consumer}"
        self._warned: set[str] = set()

    def __len__(self) -> int:
        return len(self._tasks) + len(self._due)

    def limit(self, count: int, size: int) -> tuple[int, int] | None:
        """The most to fetch now, or `None` until more copies have been confirmed."""
        if len(self._copying) >= self._max_count or self._copying_size >= self._max_size:
            return None
        if not self._waiting_count:
            return count, size
        share_count, share_size = self._share()
        return min(count, share_count), min(size, share_size)

    def hold_back(self, deliveries: Sequence[Delivery]) -> Sequence[Delivery]:
        """Takes those that need another hop, and returns the rest."""
        # Every message passes here, so the search is one that runs in C.
        if DUE_HEADER not in map(_name_of, itertools.chain.from_iterable(map(_headers_of, deliveries))):
            return deliveries
        now = self._wall()
        return [delivery for delivery in deliveries if not self._take(delivery, now)]

    def take_due(self) -> Sequence[Delivery]:
        """Returns the messages that were held back, and that the engine must now run."""
        due, self._due = self._due, []
        return due

    async def close(self, *, clean: bool) -> None:
        """Lets go of every message."""
        await self._let_go(lambda _: True, finish_copies=clean)

    # The next three methods are those of a `ShardOwner`.

    def assigned(self, shards: Collection[Shard], lots: Mapping[Shard, ParkingLot]) -> None:
        """Gives each shard a share of the memory, and tells the owner."""
        self._shards.update(shards)
        self.owner.assigned(shards, lots)

    async def revoked(self, shards: Collection[Shard]) -> None:
        """Finishes the copies that are on their way, so that the next owner does not repeat them."""
        self._shards.difference_update(shards)
        await self.owner.revoked(shards)
        await self._let_go(lambda delivery: delivery.shard in shards, finish_copies=True)

    async def lost(self, shards: Collection[Shard], deliveries: Collection[Delivery] = ()) -> None:
        """Drops the lost messages that are held here, and tells the owner of the others."""
        self._shards.difference_update(shards)
        gone, ours = {*shards, *deliveries}, {*self._tasks, *self._due}
        await self._let_go(lambda delivery: delivery in gone or delivery.shard in gone, finish_copies=False)
        await self.owner.lost(shards, [delivery for delivery in deliveries if delivery not in ours])

    def _take(self, delivery: Delivery, now: float) -> bool:
        if (due := due_time(delivery.headers, now)) is None:
            self._warn_once("header", f"{delivery} has a malformed {DUE_HEADER} header. Such messages run at once.")
        # A message that has been tried follows its policy from then on.
        if not due or due <= now or delivery.replayed or delivery.tries.failed:
            return False
        if delivery.shard.retry and (self._transport.capabilities.schedules or due - max(delivery.due, now) < _SLACK):
            delivery.due = due  # This is its last hop, and the engine waits out the rest.
            return False
        # A shard that is being handed over starts no copy. Its next owner gets the message.
        if delivery.shard in self._shards:
            self._tasks[delivery] = task = asyncio.create_task(self._copy_until_stored(delivery, due))
            task.add_done_callback(lambda _: self._forget(delivery))
        return True

    async def _copy_until_stored(self, delivery: Delivery, due: float) -> None:
        await self._wait(delivery, delivery.due)
        for number in itertools.count(1):
            try:
                await self._copy(delivery, due)
                return
            except Exception as error:
                self._refused.add(delivery)
                text = f"{delivery} is delayed, and waits in memory because it cannot be stored: {error}"
                self._settings.health.report(self._subject, text)
            await self._wait(
                delivery, min(due, self._wall() + _BACKOFF.jittered(number, self._settings.clock.chance()))
            )
            if due - self._wall() < _SLACK:
                delivery.due = due
                self._due.append(delivery)
                return

    async def _wait(self, delivery: Delivery, until: float) -> None:
        if (length := until - self._wall()) > 0:
            self._count_waiting(delivery, 1)
            try:
                await asyncio.sleep(length)
            finally:
                self._count_waiting(delivery, -1)

    async def _copy(self, delivery: Delivery, due: float) -> None:
        self._copying.add(delivery)
        self._copying_size += delivery.size
        try:
            await self._find_ladder()
            delay, hop_due = self._next_hop(due)
            await self._move(delivery, replace(no_failure(), tries=delivery.tries, delay=delay, due=hop_due))
        finally:
            self._copying.remove(delivery)
            self._copying_size -= delivery.size
            self._on_change(None)

    def _next_hop(self, due: float) -> tuple[float, float]:
        """The delay that names the next destination, and the epoch time at which the message leaves it."""
        now = self._wall()
        if self._transport.capabilities.schedules:
            return 0.0, due
        delay = max((delay for delay in self._ladder if delay <= due - now + _SLACK), default=0.0)
        return delay, min(due, now + (delay or _HOP_WITHOUT_LADDER))

    async def _find_ladder(self) -> None:
        """Finds or creates the ladder's destinations. That waits for a first delayed message, since most get none."""
        capabilities = self._transport.capabilities
        if self._ladder or not ladder_for(capabilities):
            return
        async with self._looking:
            if self._ladder or self._wall() < self._next_look:
                return
            wanted = with_ladder(self.subscription, capabilities)
            try:
                self._transport.plan([wanted])
                faults = (await self._transport.ensure([wanted], create=self._settings.declare)).faults
            except ConfigError as error:
                faults = [str(error)]
            if faults:
                self._next_look = self._wall() + _LOOK_FOR_LADDER_EVERY
                self._warn_once(
                    "ladder",
                    f"The delayed messages of {wanted.consumer} share its retry destination, where very many long "
                    "delays would hold up short ones and replays. To give each delay its own, run "
                    f"`redrive topology TARGET apply --delays`. {faults[0]}",
                )
            else:
                self.subscription, self._ladder = wanted, ladder_for(capabilities)

    def _count_waiting(self, delivery: Delivery, change: int) -> None:
        shard = delivery.shard
        self._waiting_count[shard] += change
        self._waiting_size[shard] += change * delivery.size
        share_count, share_size = self._share()
        fill = max(self._waiting_count[shard] / share_count, self._waiting_size[shard] / share_size)
        if not self._waiting_count[shard]:
            del self._waiting_count[shard], self._waiting_size[shard]
        if fill <= 0.5 if shard in self.full else fill >= 1:
            self.full ^= {shard}
            self._on_change(shard)

    def _share(self) -> tuple[int, int]:
        """The count and the bytes of waiting messages that one shard may have."""
        shards = len(self._shards) or 1
        return max(1, int(self._max_count / shards)), max(1, int(self._max_size / shards))

    def _forget(self, delivery: Delivery) -> None:
        del self._tasks[delivery]
        self._refused.discard(delivery)
        if not self._refused:
            self._settings.health.clear(self._subject)
        self._on_change(None)

    async def _let_go(self, is_chosen: Callable[[Delivery], bool], *, finish_copies: bool) -> None:
        tasks = {delivery: task for delivery, task in self._tasks.items() if is_chosen(delivery)}
        for delivery, task in tasks.items():
            if not (finish_copies and delivery in self._copying):
                task.cancel()
        try:
            if tasks and finish_copies:
                await asyncio.wait(tasks.values(), timeout=_COPY_TIMEOUT_AT_HAND_OVER)
        finally:
            for task in tasks.values():
                task.cancel()
            self._due = [delivery for delivery in self._due if not is_chosen(delivery)]

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self._settings.health.note(text, warning=True)
