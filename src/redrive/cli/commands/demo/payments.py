"""A payment service on a loopback socket. It is slow, drops calls at random, and goes down for a while."""

import asyncio
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from redrive.errors import Unavailable

_LATENCY = 0.02
_FLAKINESS = 0.1
_OUTAGE = 3.0


class Payments:
    """The demo's payment service, and its client."""

    def __init__(self, outage_after: int) -> None:
        # Its own books: each order that it charged, in turn. The ledger trusts these, and not the handler.
        self.charged: list[int] = []
        self.calls_while_down = 0
        self.down_since: float | None = None
        self._outage_after = outage_after
        self._port = 0

    @property
    def down(self) -> bool:
        """Whether the outage is going on."""
        return self.down_since is not None and time.monotonic() < self.down_since + _OUTAGE

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Listens on a loopback port during the block."""
        with closing(await asyncio.start_server(self._answer, "127.0.0.1", 0)) as server:
            self._port = server.sockets[0].getsockname()[1]
            yield

    async def charge(self, order: int) -> None:
        """Calls the service as its client, and raises unless the order is charged."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        with closing(writer):
            writer.write(b"%d\n" % order)
            answer = await reader.readline()
        if not answer:
            raise ConnectionResetError("payments hung up")
        if answer != b"ok\n":
            raise Unavailable("payments is busy")

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError, ValueError, asyncio.CancelledError):
            order = int(await reader.readline())
            if self.down:
                self.calls_while_down += 1
                return
            await asyncio.sleep(random.uniform(0, 2 * _LATENCY))
            if random.random() < _FLAKINESS:
                writer.write(b"busy\n")
                return
            self.charged.append(order)
            if len(self.charged) == self._outage_after:
                self.down_since = time.monotonic()
            writer.write(b"ok\n")
