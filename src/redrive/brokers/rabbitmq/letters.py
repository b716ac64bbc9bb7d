"""Looks at dead letters. AMQP has no peek, so this takes them all unacknowledged and then returns them in order."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from msgspec.structs import replace
from pika import spec

from redrive.brokers.rabbitmq.connection import NOT_FOUND, Channel, Closed, Connection
from redrive.brokers.rabbitmq.failures import read_letter
from redrive.brokers.rabbitmq.frames import Content
from redrive.brokers.rabbitmq.inbox import Inbox
from redrive.brokers.rabbitmq.layout import Layout
from redrive.brokers.rabbitmq.link import connect
from redrive.brokers.rabbitmq.settings import Settings
from redrive.brokers.records import Letter
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health

_PAGE = 1000
_BATCH_SIZE = 4 * 2**20
_POLL = 0.02
_PATIENCE = 60.0
_QUIET = 2.0


async def list_letters(layout: Layout, settings: Settings, health: Health) -> AsyncIterator[Sequence[Letter]]:
    if not layout.letter_queues:
        raise ConfigError(
            f"The dead letters of {layout.given.name} go to an exchange, and AMQP cannot say which queue is behind it. "
            "Name that queue, with rabbitmq.Queue(..., dead_letters=) on the source or with error=."
        )
    # On a connection of its own, whose end frees the lock and returns the letters whatever happens here.
    connection = await connect(settings, "listing dead letters")
    seen: Counter[str] = Counter()
    try:
        for queue, kind in layout.letter_queues.items():
            await _wait_for_turn(connection, queue)
            if not _outlasts_looks(layout, queue):
                text = (
                    f"If {queue} is a quorum queue, each listing counts against its delivery limit (20 by default), "
                    "past which RabbitMQ deletes the letters. Raise that with a policy, or give the queue's type=."
                )
                health.note(text, warning=True)
            look = _Look(await connection.channel(), queue)
            try:
                while batch := await look.next_batch():
                    yield [_numbered(read_letter(it, kind, layout.subscription.name), seen) for it in batch]
            finally:
                with suppress(Closed, TimeoutError):
                    await asyncio.wait_for(look.put_back(), _PATIENCE)
    except Closed as error:
        raise (ConfigError if error.code else BrokerUnreachable)(f"Could not read the dead letters: {error}.") from None
    finally:
        await connection.close()


class _Look:
    """Each page has a consumer of its own, cancelled once it is full, so the broker sends no more than we ask for."""

    def __init__(self, channel: Channel, queue: str) -> None:
        self._channel = channel
        self._queue = queue
        self._inbox = Inbox(lambda: None)
        self._total: int | None = None
        self._taken = 0
        # The last tag of each page.
        self._pages: list[int] = []

    async def next_batch(self) -> list[Content]:
        if self._total is None:
            try:
                self._total = await self._channel.count(self._queue)
            except Closed as error:
                if error.code != NOT_FOUND or "is down" in str(error):
                    raise
                self._total = 0
        if not self._inbox.count and self._taken < self._total:
            await self._fetch_page(min(_PAGE, self._total - self._taken))
        batch = await self._inbox.take(_PAGE, _BATCH_SIZE)
        self._taken += len(batch)
        return batch

    async def put_back(self) -> None:
        """Reads to the end first: after an earlier look, a quorum queue would put a part behind the rest."""
        while await self.next_batch():
            pass
        for last in self._pages:
            self._channel.tell(spec.Basic.Nack(last, multiple=True, requeue=True))
            await self._channel.count(self._queue)
        # The next look must find them there. Someone else's consumer may have taken some.
        for _ in range(round(_QUIET / _POLL)):
            if await self._channel.count(self._queue) >= self._taken:
                break
            await asyncio.sleep(_POLL)

    async def _fetch_page(self, count: int) -> None:
        channel, tag = self._channel, f"page-{len(self._pages)}"
        await channel.consume(self._queue, self._inbox, count, tag)
        had, quiet = 0, 0.0
        while self._inbox.count < count:
            await asyncio.sleep(_POLL / 10)
            had, quiet = self._inbox.count, quiet + _POLL / 10 if self._inbox.count == had else 0
            if channel.error:
                raise channel.error
            # Some have expired, or gone to another consumer, since we counted.
            if quiet > _QUIET and not await channel.count(self._queue):
                break
        await channel.call(spec.Basic.Cancel(tag))
        if self._inbox.count:
            self._pages.append(self._taken + self._inbox.count)
        if self._inbox.count < count:
            self._total = self._taken + self._inbox.count


def _outlasts_looks(layout: Layout, name: str) -> bool:
    queue = next(queue for queue in layout.queues if queue.name == name)
    return queue.type == "classic" or "x-delivery-limit" in (queue.arguments or {})


async def _wait_for_turn(connection: Connection, queue: str) -> None:
    """Two looks at once would each hide letters from the other."""
    for _ in range(round(_PATIENCE / 0.1)):
        if await connection.lock(f"{queue}.lock"):
            return
        await asyncio.sleep(0.1)
    raise BrokerUnreachable(f"Someone else has been reading {queue} for a minute. Try again when they have finished.")


def _numbered(letter: Letter, seen: Counter[str]) -> Letter:
    """Other clients' letters can be identical."""
    seen[letter.id] += 1
    return letter if seen[letter.id] == 1 else replace(letter, id=f"{letter.id}-{seen[letter.id]}")
