"""A consumer's dead letters. One who looks at them hides them from everyone else, so every look takes a turn."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from functools import partial

from pika import spec

from redrive.brokers.rabbitmq.formats.cover import Cover, read_letter
from redrive.brokers.rabbitmq.formats.failures import renewed_properties
from redrive.brokers.rabbitmq.letters.log import LetterLog
from redrive.brokers.rabbitmq.letters.look import Look
from redrive.brokers.rabbitmq.publishing.publisher import Publisher
from redrive.brokers.rabbitmq.settings import Settings
from redrive.brokers.rabbitmq.topology.comparison import earlier_error_queues
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.rabbitmq.wire.frames import Content
from redrive.brokers.rabbitmq.wire.link import Link, connect
from redrive.brokers.records import Letter, Sealed
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.brokers.turns import wait_for_turn
from redrive.brokers.wide_port import LetterBox
from redrive.errors import BrokerUnreachable, ConfigError, PublishError
from redrive.telemetry.health import Health

_PATIENCE = 60.0
_SETTLING = 0.3
_AMPLE_LIMIT = 1_000_000


class RabbitLetterBox(LetterBox):
    """A sealed letter's `raw` is its delivery tag, its `Cover` and its queue's kind."""

    def __init__(self, layout: Layout, settings: Settings, link: Link, publisher: Publisher, health: Health) -> None:
        self._layout = layout
        self._subscription = layout.subscription
        self._settings = settings
        self._link = link
        self._publisher = publisher
        self._health = health
        self._log = LetterLog(self._subscription.audit, link, publisher)
        self._look: Look
        # Identical letters are told apart by number, and must keep theirs from one turn of a replay to the next.
        self._removed: set[str] = set()

    async def look(
        self, *, changing: bool = False, ids: Collection[str] | None = None
    ) -> AsyncGenerator[Sequence[Sealed]]:
        layout = self._layout
        if not layout.letter_queues:
            raise ConfigError(
                f"The dead letters of {layout.given.name} go to an exchange, and AMQP cannot say which queue is behind "
                "it. Name that queue, with rabbitmq.Queue(..., dead_letters=) on the source or with error=."
            )
        # On a connection of its own, whose end frees the lock and returns the letters whatever happens here.
        connection = await connect(self._settings, "looking at dead letters")
        try:
            with _port_errors():
                if changing:
                    await self._log.create()
                numbers: dict[str, int] = {}
                earlier = await earlier_error_queues(connection, (layout.source, layout.retry))
                # All are counted first, since a replayed letter may come back as the other kind.
                looks = {
                    queue: await self._begin(connection, queue)
                    for queue in dict.fromkeys([*layout.letter_queues, *earlier])
                }
                for queue, look in looks.items():
                    self._look = look
                    try:
                        while batch := await look.next_batch():
                            if letters := self._seal(queue, batch, numbers):
                                yield letters
                    finally:
                        with suppress(Closed, TimeoutError):
                            await asyncio.wait_for(look.put_back(), _PATIENCE)
        finally:
            await connection.close()

    def read(self, sealed: Sealed) -> Letter:
        _, cover, kind = sealed.raw
        return read_letter(sealed.id, cover, kind, self._subscription.name)

    async def resend(self, letters: Sequence[Sealed], *, ticket: int = 0, body: bytes | None = None) -> None:
        copies = [(sealed.raw[1].content[2], sealed.raw[1].replay_properties(ticket)) for sealed in letters]
        await self._send(self._layout.retry.name, [(own if body is None else body, it) for own, it in copies])

    async def remove(self, letters: Sequence[Sealed]) -> None:
        with _port_errors():
            await self._look.remove([sealed.raw[0] for sealed in letters])
        self._removed.update(sealed.id for sealed in letters)

    def write_log(self, entry: bytes) -> asyncio.Future[None]:
        return self._log.write(entry)

    async def read_log(self, *, follow: bool = False) -> AsyncGenerator[Sequence[bytes]]:
        with _port_errors():
            async with aclosing(self._log.entries(follow=follow)) as batches:
                async for batch in batches:
                    yield batch

    async def attended(self) -> bool:
        with _port_errors():
            found = await self._link.require().call(spec.Queue.Declare(queue=self._layout.retry.name, passive=True))
        return bool(found.consumer_count)

    async def _begin(self, connection: Connection, queue: str) -> Look:
        await self._take_turn(connection, queue)
        renew = None if self._outlasts_looks(queue) else partial(self._renew, queue)
        return Look(await connection.channel(), queue, await connection.count(queue) or 0, renew)

    def _seal(self, queue: str, batch: dict[int, Content], numbers: dict[str, int]) -> list[Sealed]:
        layout, subscription, letters = self._layout, self._subscription, []
        kind = layout.letter_queues.get(queue, "error")
        shared = queue != f"{subscription.consumer}.{kind}"
        for tag, content in batch.items():
            cover = Cover(content)
            if shared and not cover.concerns(subscription, (layout.source.name, layout.retry.name)):
                continue
            identity = cover.identity
            while True:
                number = numbers[identity] = numbers.get(identity, 0) + 1
                if (name := identity if number == 1 else f"{identity}-{number}") not in self._removed:
                    break
            letters.append(Sealed(name, (tag, cover, kind)))
        return letters

    async def _send(self, queue: str, copies: Sequence[tuple[bytes, bytes]]) -> None:
        send = self._publisher.send
        await all_confirmed([send("", queue, properties, body, properties) for body, properties in copies])

    async def _renew(self, queue: str, contents: Sequence[Content]) -> bool:
        try:
            await self._send(queue, [(content[2], renewed_properties(content)) for content in contents])
        except PublishError as error:
            text = (
                f"Each look at {queue} counts against its delivery limit (20 by default), past which RabbitMQ deletes "
                f"the letters, and they could not be renewed: {error} Raise the limit with a policy."
            )
            self._health.note(text, warning=True)
            return False
        return True

    def _outlasts_looks(self, name: str) -> bool:
        queue = next((queue for queue in self._layout.queues if queue.name == name), None)
        if queue is None:
            return False
        limit = (queue.arguments or {}).get("x-delivery-limit", 0)
        return queue.type == "classic" or not 0 <= limit < _AMPLE_LIMIT

    async def _take_turn(self, connection: Connection, queue: str) -> None:
        lock = f"{queue}.lock"
        if not await connection.lock(lock):
            await wait_for_turn(partial(connection.lock, lock), self._subscription.name)
            # If the last holder was killed, its letters are still on their way back.
            before = -1
            while before != (before := await _count(connection, queue) or 0):
                await asyncio.sleep(_SETTLING)
        if await _count(connection, lock) is None:
            text = f"This user may not declare the queue {lock}, so letters that another is looking at are left out."
            self._health.note(text, warning=True)


async def _count(connection: Connection, queue: str) -> int | None:
    """None also for a queue that this user may not see."""
    with suppress(Closed):
        return await connection.count(queue)
    return None


@contextmanager
def _port_errors() -> Iterator[None]:
    try:
        yield
    except Closed as error:
        raise (ConfigError if error.code else BrokerUnreachable)(
            f"Could not reach the dead letters: {error}."
        ) from None
