"""A connection that comes back by itself, on whichever host answers."""

import asyncio
import itertools

from redrive.brokers.rabbitmq.settings import Settings, spell_host
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import describe, misconfiguration
from redrive.brokers.rabbitmq.wire.parameters import Parameters
from redrive.brokers.shared.tasks import cancel_and_wait
from redrive.clock import Clock
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.policy.backoff import Backoff
from redrive.telemetry.health import Health

_BACKOFF = Backoff(0.1, max=5, jitter=0.25)


class RecoveringConnection:
    """Keeps one connection open, and reports to `health` while it is down."""

    def __init__(self, settings: Settings, health: Health, clock: Clock, purpose: str) -> None:
        self._settings = settings
        self._health = health
        self._chance = clock.chance
        self._purpose = purpose
        self._subject = f"The loss of the connection for {purpose}"
        self._connection: Connection | None = None
        self._up = asyncio.Event()
        self._reconnector: asyncio.Task[None] | None = None
        self.outage_text = "Not connected to RabbitMQ."

    async def open(self) -> None:
        """Makes the first connection. After a failure it may be called again."""
        if self._reconnector is None:
            self._connection = await self.open_another(self._purpose)
            self._reconnector = asyncio.create_task(self._reconnect_when_lost(self._connection))

    async def open_another(self, purpose: str) -> Connection:
        """A connection for the caller to close. Hosts are tried in random order, to spread clients over a cluster."""
        settings, reasons, fault = self._settings, [], None
        for host in sorted(settings.hosts, key=lambda _: self._chance()):
            connection = Connection(await asyncio.to_thread(Parameters, settings, host, purpose))
            if await connection.established():
                return connection
            assert connection.error
            reasons.append(f"{spell_host(host)}: {describe(connection.error)}")
            if advice := misconfiguration(connection.error, settings.virtual_host):
                fault = ConfigError(f"RabbitMQ at {spell_host(host)} {advice}")
        raise fault or BrokerUnreachable(f"Could not reach RabbitMQ at {'; '.join(reasons)}.")

    async def close(self) -> None:
        """Disconnects for good."""
        reconnector, self._reconnector = self._reconnector, None
        await cancel_and_wait(reconnector)
        self._health.clear(self._subject)
        if connection := self._connection:
            self._connection = None
            await connection.close()

    @property
    def current(self) -> Connection | None:
        """The connection, unless it is down."""
        return self._connection if self._connection and not self._connection.error else None

    def require(self) -> Connection:
        """Returns the connection, or raises `BrokerUnreachable` while it is down."""
        if connection := self.current:
            return connection
        raise BrokerUnreachable(self.outage_text)

    async def connected(self) -> Connection:
        """Waits until the connection is up."""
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
            for attempt in itertools.count(1):
                await asyncio.sleep(_BACKOFF.jittered(attempt, self._chance()))
                try:
                    connection = await self.open_another(self._purpose)
                    break
                except (BrokerUnreachable, ConfigError) as error:
                    self._report(str(error))
            self._health.clear(self._subject)

    def _report(self, text: str) -> None:
        self.outage_text = text
        self._health.report(self._subject, text)
