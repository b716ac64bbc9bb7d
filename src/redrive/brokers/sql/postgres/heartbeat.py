"""How processes wake one another and tell who is alive.

Each member and each lease is a row of the presences table. One thread of a process keeps all of its rows from expiring,
over a connection of its own, on which it also listens for notifications. A row is dead once it has expired by the
server's clock, or once that connection has gone. Behind a pooler there are no notifications, and only expiry counts.
"""

import asyncio
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from redrive.brokers.shared.tasks import call_on, wait_at_most
from redrive.brokers.sql.database import EVICTED, GROUP_CHANGED, NEW_MESSAGES
from redrive.brokers.sql.operations import as_json
from redrive.brokers.sql.postgres.functions import SCHEMA
from redrive.brokers.sql.postgres.server import DRIVER_ERRORS, Server
from redrive.clock import Clock
from redrive.errors import BrokerUnreachable, ConfigError

_CLOSE_TIMEOUT = 2.0
_IS_NAMED = "name IN (SELECT json_array_elements_text($1))"
_IS_ALIVE = "expires_at > now() AND (backend IS NULL OR backend IN (SELECT pid FROM pg_stat_activity))"
_RENEW = f"""UPDATE {SCHEMA}.presences SET expires_at = now() + make_interval(secs => $2)
    WHERE {_IS_NAMED} AND expires_at > now() RETURNING name"""
_INSERT = f"""INSERT INTO {SCHEMA}.presences VALUES ($1, $2, $3, now() + make_interval(secs => $4))
    ON CONFLICT DO NOTHING RETURNING name"""


async def alive(server: Server, names: Sequence[str]) -> set[str]:
    """Those of the named presences that are alive."""
    rows = await server.fetch(f"SELECT name FROM {SCHEMA}.presences WHERE {_IS_NAMED} AND {_IS_ALIVE}", as_json(names))
    return {name for (name,) in rows}


class Heartbeat:
    """The thread and its connection. Its first failure ends every presence, since others may have seen them dead."""

    def __init__(self, server: Server, lease: float, clock: Clock) -> None:
        self.server = server
        self.presences: dict[str, RowPresence] = {}
        self.ended = False
        self._lease = lease
        self._now = clock.now
        self._expires_at = clock.now() + lease
        # The id of the connection's process on the server, or `None` behind a pooler.
        self._backend: Future[int | None] = Future()
        self._backend.set_running_or_notify_cancel()
        self._main_loop = asyncio.get_running_loop()
        self._thread_loop = asyncio.SelectorEventLoop()
        self._wake = asyncio.Event()
        threading.Thread(target=self._run, name="redrive-postgres-lease", daemon=True).start()

    @property
    def time_left(self) -> float:
        """The seconds for which the rows are sure to last. It counts from before their last renewal was sent."""
        return 0.0 if self.ended else max(self._expires_at - self._now(), 0.0)

    async def add(self, *, queue: int | None = None, leased_log: str | None = None) -> "RowPresence":
        """Makes a presence for a queue's member, or for a lease. It is not `held` if another has that lease."""
        backend = await asyncio.wrap_future(self._backend)
        presence = RowPresence(self, f"{SCHEMA}_{queue}" if queue and backend else None)
        await self.server.fetch(f"DELETE FROM {SCHEMA}.presences WHERE NOT ({_IS_ALIVE})")
        if await self.server.fetch(_INSERT, presence.name, leased_log, backend, self._lease):
            self.presences[presence.name] = presence
            self._wake_thread()
        return presence

    def stop(self) -> None:
        """Ends the thread, without waiting for it."""
        self.ended = True
        self._wake_thread()

    def _wake_thread(self) -> None:
        call_on(self._thread_loop, self._wake.set)

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._thread_loop) as runner:
                runner.run(self._connect_and_beat())
        except Exception as error:
            if not self._backend.done():
                self._backend.set_exception(self.server.explain(error) if isinstance(error, DRIVER_ERRORS) else error)
        finally:
            self.ended = True
            self._signal(lambda _: True, EVICTED)

    async def _connect_and_beat(self) -> None:
        connection = await self.server.database.connect()
        try:
            connection.add_termination_listener(lambda _: self._wake.set())
            self._expires_at = self._now() + self._lease
            async with asyncio.timeout(self._lease):
                backend = await connection.fetchval("SELECT pg_backend_pid()")
            self._backend.set_result(backend if backend == connection.get_server_pid() else None)
            channels: set[str] = set()
            while self.time_left:
                self._wake.clear()
                async with asyncio.timeout(self.time_left):
                    await self._renew(connection)
                    await self._listen(connection, channels)
                await wait_at_most(self._lease / 5, self._wake)
        finally:
            connection.terminate()

    async def _renew(self, connection: Any) -> None:
        began, names = self._now(), list(self.presences)
        renewed = {name for (name,) in await connection.fetch(_RENEW, as_json(names), self._lease)}
        self._expires_at = began + self._lease
        if lost := set(names) - renewed:
            self._signal(lambda presence: presence.name in lost, EVICTED)

    async def _listen(self, connection: Any, channels: set[str]) -> None:
        for channel in {presence.channel for presence in list(self.presences.values()) if presence.channel} - channels:
            await connection.add_listener(channel, self._on_notification)
            channels.add(channel)
            # Whatever was sent before now has been missed.
            self._on_notification(connection, 0, channel, (NEW_MESSAGES + GROUP_CHANGED).decode())

    def _on_notification(self, _connection: Any, _sender: int, channel: str, payload: str) -> None:
        # Any role may notify, so a payload never counts as an eviction.
        self._signal(lambda presence: presence.channel == channel, payload.encode().replace(EVICTED, b""))

    def _signal(self, is_meant: Callable[["RowPresence"], bool], signal: bytes) -> None:
        def deliver() -> None:
            for presence in filter(is_meant, list(self.presences.values())):
                presence.receive(signal)

        call_on(self._main_loop, deliver)


class RowPresence:
    """One row of the presences table, as a member's `Presence` or as a log's `Lease`."""

    def __init__(self, heartbeat: Heartbeat, channel: str | None) -> None:
        self.name = uuid.uuid4().hex
        self.channel = channel
        self.receives_signals = channel is not None
        self._heartbeat = heartbeat
        self._on_signal: Callable[[bytes], None] = lambda _: None

    @property
    def held(self) -> bool:
        """False once others may have seen it dead."""
        return self.name in self._heartbeat.presences and self._heartbeat.time_left > 0

    def listen(self, on_signal: Callable[[bytes], None]) -> None:
        """Passes signals to `on_signal` from now on, and reports at once an eviction that came earlier."""
        self._on_signal = on_signal
        if not self.held:
            on_signal(EVICTED)

    def receive(self, signal: bytes) -> None:
        """Takes a signal from the heartbeat, on the event loop."""
        if signal == EVICTED:
            self._heartbeat.presences.pop(self.name, None)
        self._on_signal(signal)

    async def expel_dead(self, leases: Mapping[str, float]) -> Sequence[str]:
        """Returns the presences that are dead. They need not be told, since their own heartbeats fail."""
        return list(leases.keys() - await alive(self._heartbeat.server, list(leases)))

    async def close(self) -> None:
        """Stops renewing the row and deletes it."""
        self._heartbeat.presences.pop(self.name, None)
        statement = f"DELETE FROM {SCHEMA}.presences WHERE name = $1"
        with suppress(BrokerUnreachable, ConfigError):  # The row will expire.
            await self._heartbeat.server.fetch(statement, self.name, timeout=_CLOSE_TIMEOUT)

    release = close
