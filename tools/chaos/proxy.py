"""A loopback proxy whose connections can be cut."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from tools.servers.server import HOST


class Proxy:
    """A TCP proxy that relays each connection on `port` to the port `target`."""

    port: int
    # The server's port. Until it is set, connections are closed.
    target: int | None = None

    def __init__(self) -> None:
        self._ends: set[asyncio.StreamWriter] = set()
        self._severed = False

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Listens on a free port until the block ends, and then cuts every connection."""
        server = await asyncio.start_server(self._relay, HOST, 0)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield
        finally:
            server.close()
            self._severed = True
            self._cut()

    @contextmanager
    def severed(self) -> Iterator[None]:
        """Drops every connection with whatever was on its way, and each new one."""
        self._severed = True
        self._cut()
        try:
            yield
        finally:
            self._severed = False

    def _cut(self) -> None:
        for end in self._ends:
            end.transport.abort()

    async def _relay(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        ends = {to_client}
        with suppress(OSError, asyncio.CancelledError):
            if self.target and not self._severed:
                from_server, to_server = await asyncio.open_connection(HOST, self.target)
                ends.add(to_server)
                self._ends |= ends
                await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))
        self._ends -= ends
        for end in ends:
            end.close()


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError, RuntimeError):
        while data := await source.read(2**18):
            sink.write(data)
            await sink.drain()
    sink.close()
