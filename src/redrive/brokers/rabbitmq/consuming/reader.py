"""Keeps a session going on one queue, through lost connections and the queue's deletion."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from redrive.brokers.rabbitmq.consuming.evidence import Evidence
from redrive.brokers.rabbitmq.consuming.session import Session
from redrive.brokers.rabbitmq.topology.specs import QueueSpec
from redrive.brokers.rabbitmq.topology.survey import Survey
from redrive.brokers.rabbitmq.wire.channel import Channel
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import NOT_FOUND, Closed
from redrive.brokers.rabbitmq.wire.frames import Content
from redrive.brokers.rabbitmq.wire.link import Link, pauses, stop
from redrive.brokers.wide_port import Listener
from redrive.telemetry.health import Health

_LOOK_INTERVAL = 1.0
_STALL_LOOKS = 3
_BEGIN_TIMEOUT = 60.0


class Reader:
    """`lock` names what a process must hold to read, where RabbitMQ would not keep the others waiting."""

    def __init__(
        self,
        queue: QueueSpec,
        new_session: Callable[[Channel], Session],
        listener: Listener,
        link: Link,
        evidence: Evidence,
        health: Health,
        *,
        declare: bool,
        lock: str | None = None,
    ) -> None:
        self.queue = queue
        self.session: Session | None = None
        self.task: asyncio.Task[None] | None = None
        self._new_session = new_session
        self._listener = listener
        self._link = link
        self._evidence = evidence
        self._health = health
        self._declare = declare
        self._lock = lock
        self._trouble = f"The failure to consume {queue.name}"
        self._stall = f"The full prefetch of {queue.name}"

    async def start(self) -> None:
        await self._begin(self._link.require())
        self.task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Leaves the session open, for its last acknowledgements."""
        await stop(self.task)
        self._health.clear(self._trouble)
        self._health.clear(self._stall)

    async def _begin(self, connection: Connection) -> None:
        if self._lock and not await connection.lock(self._lock):
            return
        session = self._new_session(await connection.channel())
        try:
            async with asyncio.timeout(_BEGIN_TIMEOUT):
                await session.begin(connection)
        except BaseException as error:
            await session.close()
            if isinstance(error, TimeoutError):
                raise Closed("the queue does not answer; it may have no leader") from None
            raise
        self.session = session
        self._listener.assigned([session])
        session.inbox.wake()  # Its first deliveries may have come before the reply did.

    async def _run(self) -> None:
        waits, missing = pauses(), False
        while True:
            try:
                if self.session is None:
                    connection = await self._link.connected()
                    if self._declare and (missing or self.queue.exclusive or not self.queue.durable):
                        await self._declare_again(connection)
                    await self._begin(connection)
                self._health.clear(self._trouble)
                if self.session:
                    waits = pauses()
                    await self._attend(self.session)
                await asyncio.sleep(_LOOK_INTERVAL)
            except Closed as error:
                missing = error.code == NOT_FOUND
                self._health.report(self._trouble, f"Not consuming {self.queue.name}: {error}. Trying again.")
                await self._lose()
                # Whoever deleted the queue gets a moment to make it again in their own way.
                await asyncio.sleep(next(waits) + (_LOOK_INTERVAL if missing else 0))

    async def _declare_again(self, connection: Connection) -> None:
        exchanges = [exchange for exchange, _ in self.queue.bindings]
        if faults := (await Survey(connection, declare=True).run(exchanges, [self.queue])).faults:
            raise Closed(faults[0].rstrip("."), NOT_FOUND)

    async def _attend(self, session: Session) -> None:
        """Raises when the session ends. Meanwhile reports a prefetch that stays full of unfinished messages."""
        ended = asyncio.Event()
        session.channel.on_end = ended.set
        received = looks = 0
        while not session.channel.error:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_INTERVAL):
                    await ended.wait()
            stalled = len(session.unsettled) >= session.prefetch and session.received == received
            received, looks = session.received, looks + 1 if stalled else 0
            if looks >= _STALL_LOOKS and any(held.tries.failed for held in session.unsettled.values()):
                text = (
                    f"{session} is held up: its look-ahead is full, with {session.prefetch} messages that are failing "
                    "or queued behind one that is. Raise the option prefetch to let other keys pass."
                )
                self._health.report(self._stall, text, "notice")
            elif not stalled:
                self._health.clear(self._stall)
        raise session.channel.error

    async def _lose(self) -> None:
        if session := self.session:
            await self._listener.revoked([session], lost=True)
            self._evidence.release(session.unsettled.values(), await unfetched(session), durably=False)
            self.session = None
            await session.close()


async def unfetched(session: Session) -> list[Content]:
    """As many as fit in a bounded memory."""
    try:
        return await session.inbox.take(session.prefetch, 2**25)
    except OSError:
        return []
