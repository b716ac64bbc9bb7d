"""A connection that comes back by itself, on whichever host answers."""

import asyncio
import itertools
import random
from collections.abc import Iterator

from redrive.brokers.rabbitmq.settings import Settings, spell_host
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import describe, misconfiguration
from redrive.brokers.rabbitmq.wire.parameters import Parameters
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.policy.backoff import Backoff
from redrive.telemetry.health import Health

_BACKOFF = Backoff(0.1, max=5, jitter=0.25)


def pauses() -> Iterator[float]:
    """The waits between attempts to reconnect."""
    return (_BACKOFF.jittered(number, random.random()) for number in itertools.count(1))


async def stop(task: asyncio.Task[None] | None) -> None:
    if task:
        task.cancel()
        await asyncio.wait([task])


async def connect(settings: Settings, purpose: str) -> Connection:
    """Tries each host once, in random order, which spreads clients over a cluster."""
    reasons, fault = [], None
    for host in random.sample(settings.hosts, len(settings.hosts)):
        connection = Connection(await asyncio.to_thread(Parameters, settings, host, purpose))
        if await connection.established():
            return connection
        assert connection.error
        reasons.append(f"{spell_host(host)}: {describe(connection.error)}")
        if advice := misconfiguration(connection.error, settings.virtual_host):
            fault = ConfigError(f"RabbitMQ at {spell_host(host)} {advice}")
    raise fault or BrokerUnreachable(f"Could not reach RabbitMQ at {'; '.join(reasons)}.")


class Link:
    """Keeps one connection open, and reports to `health` while it is down."""

    def __init__(self, settings: Settings, health: Health, purpose: str) -> None:
        self._settings = settings
        self._health = health
        self._purpose = purpose
        self._subject = f"The loss of the connection for {purpose}"
        self._connection: Connection | None = None
        self._up = asyncio.Event()
        self._reconnector: asyncio.Task[None] | None = None
        self.trouble = "Not connected to RabbitMQ."

    async def open(self) -> None:
        if self._reconnector is None:
            self._connection = await connect(self._settings, self._purpose)
            self._reconnector = asyncio.create_task(self._reconnect_when_lost(self._connection))

    async def close(self) -> None:
        reconnector, self._reconnector = self._reconnector, None
        await stop(reconnector)
        self._health.clear(self._subject)
        if connection := self._connection:
            self._connection = None
            await connection.close()

    @property
    def current(self) -> Connection | None:
        return self._connection if self._connection and not self._connection.error else None

    def require(self) -> Connection:
        if connection := self.current:
            return connection
        raise BrokerUnreachable(self.trouble)

    async def connected(self) -> Connection:
        while not (connection := self.current):
            self._up.clear()
            await self._up.wait()
        return connection

    async def _reconnect_when_lost(self, connection: Connection) -> None:
        while True:
            self._connection = connection
            self._up.set()
            await connection.closed.wait()
            assert connection.error
            self._report(f"Lost the connection to RabbitMQ: {describe(connection.error)}. Reconnecting.")
            for pause in pauses():
                await asyncio.sleep(pause)
                try:
                    connection = await connect(self._settings, self._purpose)
                    break
                except (BrokerUnreachable, ConfigError) as error:
                    self._report(str(error))
            self._health.clear(self._subject)

    def _report(self, text: str) -> None:
        self.trouble = text
        self._health.report(self._subject, text)
