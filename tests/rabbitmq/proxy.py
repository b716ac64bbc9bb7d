"""A proxy that makes the test server look like a later version, or like one that has failed."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from pika import spec
from pika.frame import Method, decode_frame


class Proxy:
    """It turns a request that `version` would refuse into one that the real server refuses with the same code.

    `unseen` matches the names whose passive declares are refused, and `unreadable` those that may not be consumed.
    """

    def __init__(self, url, version="4.2.5", *, unseen="$^", unreadable="$^"):
        self._target = urlsplit(url)
        self._version = version
        self._unseen = unseen
        self._unreadable = unreadable
        self.clients = []
        self.muted = False

    @asynccontextmanager
    async def running(self):
        """Yields the URL to connect to."""
        async with await asyncio.start_server(self._serve, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            yield self._target.geturl().replace(f":{self._target.port}", f":{port}")

    async def _serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection(self._target.hostname, self._target.port)
        self.clients.append(to_client)
        to_server.write(await from_client.readexactly(8))
        await asyncio.gather(self._relay(from_client, to_server), self._relay(from_server, to_client))

    async def _relay(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                data = await reader.readexactly(7)
                data += await reader.readexactly(int.from_bytes(data[3:]) + 1)
                _, frame = decode_frame(data)
                if isinstance(frame, Method) and (method := self._rewritten(frame.method)):
                    data = Method(frame.channel_number, method).marshal()
                if not (self.muted and writer in self.clients):
                    writer.write(data)
        writer.close()

    def _rewritten(self, method):
        """Nobody may declare a name that begins with "amq.", so that gives ACCESS_REFUSED."""
        match method:
            case spec.Connection.Start():
                method.server_properties["version"] = self._version
            case spec.Queue.Declare(passive=True) if re.search(self._unseen, method.queue):
                return spec.Queue.Declare(queue="amq.refused")
            case spec.Exchange.Declare(passive=True) if re.search(self._unseen, method.exchange):
                return spec.Exchange.Declare(exchange="amq.refused")
            case spec.Basic.Consume() if re.search(self._unreadable, method.queue):
                return spec.Queue.Declare(queue="amq.refused")
            case spec.Queue.Declare(arguments={"x-queue-type": "classic", "x-consumer-timeout": _}):
                if tuple(map(int, self._version.split("."))) >= (4, 3, 2):
                    method.arguments["x-expires"] = "refused"
            case _:
                return None
        return method
