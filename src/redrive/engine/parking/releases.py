"""Frees the keys that wait behind dead letters, through the consumer's audit log.

A replayed letter may run in any process, and an operator may act from any machine. So each writes a release to the
log, and the owner of a blocked key follows it.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import aclosing

from redrive.brokers.port import Log, Store
from redrive.brokers.records import Delivery
from redrive.brokers.shared import audit
from redrive.brokers.shared.parking.formats import hold_id
from redrive.consumer import Consumer
from redrive.engine.context import EngineContext
from redrive.errors import BROKER_ERRORS

_RETRY_AFTER = 1.0
_IDS_AN_ENTRY = 1000


class Releases:
    """The writer and follower of one consumer's releases.

    `on_release` hears every release, with its position. `settle` is given letters once theirs is stored.
    """

    def __init__(
        self,
        consumer: Consumer,
        context: EngineContext,
        store: Store,
        on_release: Callable[[int, audit.Release], None],
        settle: Callable[[list[Delivery]], None],
    ) -> None:
        # The position of the latest release that has been heard.
        self.heard_to = 0
        self._name = consumer.name
        self._context = context
        self._store = store
        self._log = Log.of(consumer.subscription, "audit")
        self._on_release = on_release
        self._settle = settle
        self._unwritten: list[Delivery] = []
        self._writer: asyncio.Task[None] | None = None
        self._follower: asyncio.Task[None] | None = None

    def write(self, replayed: Iterable[Delivery]) -> None:
        """Stores these letters' releases, and then settles them. The other order could block a key for good."""
        self._unwritten += replayed
        if self._unwritten and (not self._writer or self._writer.done()):
            self._writer = self._context.spawn(self._write_all())

    async def flush(self) -> None:
        """Returns once all that was given to `write` is settled."""
        if self._writer and not self._writer.done():
            await asyncio.wait([self._writer])

    def follow(self, *, from_start: bool = False) -> None:
        """Begins to listen, or begins again because a new shard's keys may have been freed before now."""
        if self._follower and from_start:
            self._follower.cancel()
        if not self._follower or from_start:
            self._follower = self._context.spawn(self._follow())

    def close(self) -> list[asyncio.Task[None]]:
        """Cancels its tasks, and returns them."""
        tasks = [task for task in (self._writer, self._follower) if task]
        for task in tasks:
            task.cancel()
        return tasks

    async def _write_all(self) -> None:
        subject = f"The failure to write to {self._log.name}"
        while batch := self._unwritten[:_IDS_AN_ENTRY]:
            ids = list(map(hold_id_of, batch))
            release = audit.Release(ids, self._context.clock.wall())
            try:
                await asyncio.shield(self._store.append(self._log, audit.encode(release)))
            except BROKER_ERRORS as error:
                text = f"Replayed letters of {self._name} stay unsettled, because their keys cannot be freed: {error}"
                self._context.health.report(subject, text, "notice")
                await asyncio.sleep(_RETRY_AFTER)
                continue
            del self._unwritten[: len(batch)]
            self._context.health.clear(subject)
            self._settle(batch)

    async def _follow(self) -> None:
        subject = f"The failure to read {self._log.name}"
        while True:
            try:
                async with aclosing(self._store.read(self._log, follow=True)) as batches:
                    self._context.health.clear(subject)
                    async for batch in batches:
                        for position, release in audit.releases(batch):
                            self.heard_to = max(self.heard_to, position)
                            self._on_release(position, release)
            except BROKER_ERRORS as error:
                text = f"{self._name} cannot hear of replays and discards, so its parked keys stay parked: {error}"
                self._context.health.report(subject, text, "notice")
            await asyncio.sleep(_RETRY_AFTER)


def hold_id_of(letter: Delivery) -> str:
    """Returns the id of the hold that this message has on its key as a dead letter."""
    return hold_id(letter.shard.message_id(letter), letter.key)
