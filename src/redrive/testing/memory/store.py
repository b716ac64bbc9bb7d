"""redrive's own records, in topics of the in-memory broker."""

import asyncio
from collections.abc import AsyncGenerator, Sequence

from redrive.brokers.port import Entry, Lease, Log, Store
from redrive.message import Headers
from redrive.testing.memory.cluster import Cluster
from redrive.testing.memory.topics import Published


class _MemoryLease:
    def __init__(self, leases: set[str], name: str) -> None:
        self.held = True
        self._leases = leases
        self._name = name
        leases.add(name)

    async def release(self) -> None:
        if self.held:
            self.held = False
            self._leases.remove(self._name)


class MemoryStore(Store):
    """A store that keeps each log in a topic of the in-memory broker."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    async def ensure(self, log: Log, *, create: bool) -> None:
        """A topic of the in-memory broker exists as soon as it is named."""

    def append(self, log: Log, data: bytes) -> asyncio.Future[None]:
        return self._cluster.send(log.name, Published(None, data, Headers(())))

    async def read(
        self, log: Log, *, after: int = 0, last: int | None = None, follow: bool = False
    ) -> AsyncGenerator[Sequence[Entry]]:
        messages = self._cluster.topic(log.name).messages
        if last is not None:
            after = max(after, len(messages) - last)
        while after < len(messages) or follow:
            entries = [Entry(number, found.body or b"") for number, found in enumerate(messages[after:], after + 1)]
            after += len(entries)
            if entries:
                yield entries
            else:
                await self._cluster.topic(log.name).wait_for_message()

    async def lease(self, log: Log) -> Lease | None:
        return None if log.name in self._cluster.leases else _MemoryLease(self._cluster.leases, log.name)
