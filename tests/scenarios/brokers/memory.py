import time
from contextlib import asynccontextmanager

import msgspec

from redrive.clock import Clock
from redrive.testing import Fault, MemoryServer
from redrive.testing.conformance import Harness


class MemoryHarness(Harness):
    kind = "memory"
    largest_body = 2**20 - 10

    def __init__(self, request, folder):
        super().__init__(request, folder)
        self._server = MemoryServer()

    def running(self, app):
        return app.runtime_on(self._server.connect, Clock())

    @asynccontextmanager
    async def refusing(self, destination):
        with self._server.inject("refuse", destination, Fault(time.monotonic)):
            yield

    def stored_size(self, destination):
        message = self._server.topic(destination).messages[0]
        return message.size + len(msgspec.msgpack.encode((message.failure, message.origin)))

    def clean_up(self):
        pass
