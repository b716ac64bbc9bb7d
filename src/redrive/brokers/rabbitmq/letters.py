"""Scans a consumer's dead-letter queues. A scan hides their letters from everyone else, so it locks each queue."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct

from redrive.brokers.rabbitmq.failures import renewed_properties
from redrive.brokers.rabbitmq.message_ids import letter_id
from redrive.brokers.rabbitmq.publisher import Publisher
from redrive.brokers.rabbitmq.scan import QueueScan
from redrive.brokers.rabbitmq.topology.comparison import earlier_error_queues
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import Closed, port_errors
from redrive.brokers.rabbitmq.wire.frames import Content
from redrive.brokers.rabbitmq.wire.properties import Table, read_table
from redrive.brokers.rabbitmq.wire.recovery import RecoveringConnection
from redrive.brokers.records import RawLetter
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.brokers.shared.leases import wait_to_acquire
from redrive.brokers.shared.scratch import IdSet
from redrive.errors import ConfigError, PublishError
from redrive.telemetry.health import Health

_REQUEUE_TIMEOUT = 60.0
_RECOUNT_INTERVAL = 0.3


class ScannedLetter(Struct, gc=False):
    """A raw letter's `raw`: the message and its headers, the scan that holds it, and its delivery tag there."""

    content: Content
    fields: Table
    scan: QueueScan
    tag: int


class _Numbering:
    """The identities that one scan has met, so that it can number identical letters."""

    def __init__(self) -> None:
        self.identities = IdSet()
        self._copies: dict[str, int] = {}

    def next_name(self, identity: str) -> str:
        if self.identities.add(identity):
            return identity
        self._copies[identity] = number = self._copies.get(identity, 1) + 1
        return f"{identity}-{number}"


class LetterQueues:
    """The queues that hold one consumer's dead letters."""

    def __init__(self, layout: Layout, connection: RecoveringConnection, publisher: Publisher, health: Health) -> None:
        self._layout = layout
        self._connection = connection
        self._publisher = publisher
        self._health = health
        # Identical letters are told apart by number, and must keep theirs from one scan of a replay to the next.
        self._deleted = IdSet()

    async def scan(self) -> AsyncGenerator[Sequence[RawLetter]]:
        """As `Transport.scan`."""
        layout = self._layout
        if not layout.letter_queues:
            raise ConfigError(
                f"The dead letters of {layout.requested.name} go to an exchange, and AMQP cannot say which queue is "
                "behind it. Name that queue, with rabbitmq.Queue(..., dead_letters=) on the source or with error=."
            )
        # The end of this connection frees the locks and returns the letters, whatever happens here.
        connection = await self._connection.open_another("reading dead letters")
        seen = _Numbering()
        try:
            with port_errors("reach the dead letters"):
                earlier = await earlier_error_queues(connection, (layout.parts[0].source, layout.retry))
                # All are counted first, since a replayed letter may come back as the other kind.
                queues = dict.fromkeys([*layout.letter_queues, *earlier])
                for scan in [await self._begin(connection, queue) for queue in queues]:
                    try:
                        while batch := await scan.next_batch():
                            yield self._identify(scan, batch, seen)
                    finally:
                        with suppress(Closed, TimeoutError):
                            await asyncio.wait_for(scan.requeue(), _REQUEUE_TIMEOUT)
        finally:
            await connection.close()
        self._deleted = IdSet(name for name in self._deleted if name.partition("-")[0] in seen.identities)

    async def delete(self, letters: Sequence[RawLetter]) -> None:
        """As `Transport.delete`."""
        scanned: list[ScannedLetter] = [letter.raw for letter in letters]
        if scanned:
            with port_errors("reach the dead letters"):
                await scanned[0].scan.remove([letter.tag for letter in scanned])
        self._deleted.update(letter.id for letter in letters)

    async def _begin(self, connection: Connection, queue: str) -> QueueScan:
        if not await connection.lock(queue):
            await wait_to_acquire(partial(connection.lock, queue), f"the dead letters in {queue}")
            # If the last holder was killed, its letters are still on their way back.
            before = -1
            while before != (count := await connection.count(queue) or 0):
                before = count
                await asyncio.sleep(_RECOUNT_INTERVAL)
        if queue not in connection.locks:
            text = f"This user may not declare the queue {queue}.lock, so letters that another is reading are left out."
            self._health.note(text, warning=True)
        is_safe = any(known.name == queue and known.outlasts_returns for known in self._layout.queues)
        renew = None if is_safe else partial(self._renew, queue)
        return QueueScan(await connection.channel(), queue, await connection.count(queue) or 0, renew)

    def _identify(self, scan: QueueScan, batch: dict[int, Content], seen: _Numbering) -> list[RawLetter]:
        kind = self._layout.letter_queues.get(scan.queue, "error")
        shared = scan.queue != self._layout.subscription.default_name(kind)
        letters = []
        for tag, content in batch.items():
            fields = read_table(content[1])[0]
            identity = letter_id(content, fields)
            while (name := seen.next_name(identity)) in self._deleted:
                pass
            letters.append(RawLetter(name, kind, ScannedLetter(content, fields, scan, tag), shared))
        return letters

    async def _renew(self, queue: str, contents: Sequence[Content]) -> bool:
        copies = [(renewed_properties(content), content[2]) for content in contents]
        try:
            await all_confirmed([self._publisher.send("", queue, properties, body) for properties, body in copies])
        except PublishError as error:
            text = (
                f"Each look at {queue} counts against its delivery limit (20 by default), past which RabbitMQ deletes "
                f"the letters, and they could not be renewed: {error} Raise the limit with a policy."
            )
            self._health.note(text, warning=True)
            return False
        return True
