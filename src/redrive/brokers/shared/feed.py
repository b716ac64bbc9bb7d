"""One consumer's stream of messages, from its source and its retry destinations, through any number of rejoins."""

import asyncio
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from weakref import WeakSet

from redrive.brokers.port import Receiver, Transport, TransportSettings
from redrive.brokers.records import Delivery, Failure, Route, Shard
from redrive.brokers.shared.delayed import DelayedMessages
from redrive.brokers.shared.failures import records_for
from redrive.brokers.shared.history import restore
from redrive.brokers.shared.membership import Membership, Session, ShardOwner
from redrive.brokers.subscription import Subscription
from redrive.errors import PublishError, TooLarge

# Time for messages that a broker has sent, and so no longer counts, to reach us.
_SECOND_LOOK_AFTER = 0.2
# How long after its delay a retry is still awaited. Another process may have taken it.
_RETRY_GRACE = 3.0

_shard_of = attrgetter("shard")


class Feed:
    """What the engine fetches from and settles to. It ignores deliveries of shards that have been given up."""

    def __init__(self, transport: Transport, settings: TransportSettings, subscription: Subscription) -> None:
        self._transport = transport
        self._settings = settings
        self._subscription = subscription
        self._now = settings.clock.now
        self._arrived = asyncio.Event()
        self._memberships: list[Membership] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._delayed = DelayedMessages(transport, settings, subscription, self._move_delayed, self._delayed_changed)
        # The shards that the engine has paused.
        self._paused: WeakSet[Shard] = WeakSet()
        # For brokers that count only waiting messages: what this process knows of the rest.
        self._fetching = False
        self._fetched = 0
        self._retries_away = 0
        self._retries_due = 0.0

    async def start(self, owner: ShardOwner) -> None:
        """Joins the group. After a failure it may be called again."""
        self._delayed.owner = owner
        new_session = partial(Session, self._delayed, self._arrived.set)
        self._memberships = [
            Membership(self._transport, self._settings, self._subscription, new_session, retries=retries)
            for retries in (False, True)
        ]
        try:
            for membership in self._memberships:
                await membership.join()
        except BaseException:
            for membership in self._memberships:
                await membership.session.lost(list(membership.session.shards))
                await membership.leave(clean=True)
            raise
        for membership in self._memberships:
            self._tasks.append(task := asyncio.create_task(membership.stay()))
            task.add_done_callback(lambda _: self._arrived.set())

    async def fetch(self, count: int, size: int) -> Sequence[Delivery]:
        """Waits for deliveries, and returns up to about `count` and `size` bytes. Raising stops the app."""
        while True:
            self._arrived.clear()
            for task in self._tasks:
                if task.done() and not task.cancelled():
                    task.result()
            if due := self._delayed.take_due():
                return due
            # The source and the retries take turns at going first.
            self._memberships.reverse()
            for membership in self._memberships:
                limit = self._delayed.limit(count, size)
                if limit and (receiver := membership.receiver) and not membership.session.ending.done():
                    fetched = await self._fetch_from(receiver, *limit)
                    if deliveries := self._delayed.hold_back(fetched):
                        return deliveries
                    if fetched:
                        # All were delayed, and more may be at hand. They are counted once their tasks have begun.
                        await asyncio.sleep(0)
                        self._arrived.set()
            await self._arrived.wait()

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        """These are finished, and need never be delivered again."""
        shards = set(map(_shard_of, deliveries))
        for membership in self._memberships:
            if membership.receiver and (own := shards & membership.session.shards):
                whole = len(own) == len(shards)
                membership.receiver.settle(deliveries if whole else [each for each in deliveries if each.shard in own])

    def annotate(self, delivery: Delivery) -> None:
        """Stores its `tries` and `suspect` with the next batch, where the broker can."""
        if receiver := self._receiver_of(delivery.shard):
            receiver.annotate(delivery)

    async def flush(self) -> None:
        """Returns once all that was settled or annotated is durable, or its shard is lost."""
        for membership in list(self._memberships):
            if membership.receiver:
                await membership.receiver.flush()

    async def forward(self, delivery: Delivery, route: Route, failure: Failure) -> None:
        """Returns once a copy is confirmed at the route's destination, with as much of `failure` as fits."""
        if not self._receiver_of(delivery.shard):
            raise PublishError(f"{delivery} now belongs to another process.")
        for record in records_for(self._subscription, delivery, route, failure):
            try:
                await asyncio.shield(self._transport.forward(self._delayed.subscription, delivery, record))
                break
            except TooLarge as error:
                refusal = error
        else:
            raise refusal
        if route == "retry":
            self._retries_away += 1
            self._retries_due = max(self._retries_due, self._now() + failure.delay + _RETRY_GRACE)

    def pause(self, shard: Shard) -> None:
        """Fetches from the other shards only, because this one's look-ahead is full."""
        self._paused.add(shard)
        self._pause_or_resume(shard)

    def resume(self, shard: Shard) -> None:
        """Fetches from the shard again."""
        self._paused.discard(shard)
        self._pause_or_resume(shard)

    async def backlog(self) -> int:
        """About how many messages the whole group has yet to settle, besides those that this process has fetched."""
        fetched = self._fetched
        lag = await self._transport.lag(self._delayed.subscription, ages=False)
        if lag.count or not lag.waiting_only:
            return lag.count
        await asyncio.sleep(_SECOND_LOOK_AFTER)
        lag = await self._transport.lag(self._delayed.subscription, ages=False)
        if self._now() > self._retries_due:
            self._retries_away = 0
        return lag.count or len(self._delayed) or self._retries_away or int(self._fetching or fetched != self._fetched)

    async def close(self, *, clean: bool = True) -> None:
        """Flushes and leaves the group. With `clean` false it leaves what a crash would."""
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._delayed.close(clean=clean)
        await asyncio.gather(*(membership.leave(clean=clean) for membership in self._memberships))

    async def _fetch_from(self, receiver: Receiver, count: int, size: int) -> Sequence[Delivery]:
        self._fetching = True
        try:
            deliveries, histories = await receiver.fetch(count, size)
        finally:
            self._fetching = False
        self._fetched += len(deliveries)
        for delivery, history in histories:
            restore(delivery, history)
            if delivery.shard.retry and self._retries_away:
                self._retries_away -= 1
        return deliveries

    async def _move_delayed(self, delivery: Delivery, hop: Failure) -> None:
        await self.forward(delivery, "retry", hop)
        self.settle([delivery])

    def _delayed_changed(self, shard: Shard | None) -> None:
        if shard:
            self._pause_or_resume(shard)
        self._arrived.set()

    def _pause_or_resume(self, shard: Shard) -> None:
        if receiver := self._receiver_of(shard):
            receiver.pause(shard, paused := shard in self._paused or shard in self._delayed.full)
            if not paused:
                self._arrived.set()

    def _receiver_of(self, shard: Shard) -> Receiver | None:
        for membership in self._memberships:
            if shard in membership.session.shards:
                return membership.receiver
        return None
