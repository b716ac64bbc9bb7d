"""Takes what an app or a `Publisher` sends during a test to the kit's broker."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from redrive.brokers.records import Record
from redrive.brokers.shared.delays import with_due_time
from redrive.brokers.subscription import Address, name_of
from redrive.publishing import Sender
from redrive.telemetry.health import Health
from redrive.testing.loop import current_process
from redrive.testing.memory.server import MemoryServer
from redrive.testing.memory.topics import Published


class AppSender(Sender):
    """An app's sender under a kit. Between runs, what the test publishes through the app is stored at once."""

    def __init__(self, server: MemoryServer, capture: "Capture") -> None:
        super().__init__(server.connect(Health()))
        self._capture = capture

    def publish(self, destination: Address, record: Record) -> Coroutine[Any, Any, None]:
        """As `Sends.publish`."""
        return (super().publish if self._loop.is_running() else self._capture.publish)(destination, record)

    def publish_sync(self, destination: Address, record: Record) -> None:
        """As `Sends.publish_sync`."""
        (super().publish_sync if self._loop.is_running() else self._capture.publish_sync)(destination, record)


class Capture:
    """The sender of every `Publisher` while a kit is open. Make it on the kit's event loop.

    Code that the kit runs publishes as an app does, and meets the faults. The test's own code cannot wait for the
    broker, since time stands still for it, so its messages are stored at once.
    """

    def __init__(self, server: MemoryServer) -> None:
        self._server = server
        self._sender = Sender(server.connect(Health()))

    def publish(self, destination: Address, record: Record) -> Coroutine[Any, Any, None]:
        """As `Sends.publish`."""
        if current_process.get():
            return self._sender.publish(destination, record)
        self.store(destination, record)
        return asyncio.sleep(0)

    def publish_sync(self, destination: Address, record: Record) -> None:
        """As `Sends.publish_sync`."""
        (self._sender.publish_sync if current_process.get() else self.store)(destination, record)

    def store(self, destination: Address, record: Record) -> None:
        """Stores the record at once, untouched by faults."""
        now = self._server.clock.wall()
        self._server.store(name_of(destination), Published.of(with_due_time(record, now), destination, now))
