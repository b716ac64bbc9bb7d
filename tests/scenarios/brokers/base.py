"""What a scenario may do to a broker. A subclass supplies the little that differs from one broker to the next."""

import asyncio
import uuid
from abc import ABC, abstractmethod
from contextlib import asynccontextmanager
from typing import Any, ClassVar

from redrive import App
from tests.scenarios.waiting import PATIENCE, until


class Harness(ABC):
    # The name of this broker's keyword in `App(...)`.
    kind: str
    url: str
    # Client options for every app.
    options: ClassVar[dict[str, Any]] = {}
    # Options under which a member that sends no heartbeat for `silence` seconds is put out of its group.
    impatient: ClassVar[dict[str, Any]]
    silence: float
    # Whether another process can reach the broker by its URL.
    spans_processes = True
    # Whether several members work at once when keys are kept in order.
    shares_keys = True
    # Whether tries in place are still counted after a clean restart.
    keeps_tries = True
    # Within 10 bytes of the most that the broker takes, for a message with no key or headers.
    largest_body: int

    def __init__(self, request, folder):
        # All that a test creates on a server has a name that starts with this.
        self.topic = f"t{uuid.uuid4().hex[:12]}"
        self.group = f"{self.topic}-billing"
        self.apps = []

    @asynccontextmanager
    async def opened(self):
        self._tool = self.app("tool")
        try:
            async with self.running(self._tool) as runtime:
                self._adapter = runtime.broker
                yield
        finally:
            await asyncio.to_thread(self.clean_up)

    def app(self, name="billing", *, options=None, **settings):
        app = App(f"{self.topic}-{name}", **{self.kind: self.options | (options or {})}, **settings)
        self.apps.append(app)
        return app

    def idle_app(self, **settings):
        """An app that consumes the topic and does nothing, for declaring it and reading its dead letters."""
        app = self.app()

        @app.consumer(self.topic, **settings)
        async def handle(number: int): ...

        return app

    def running(self, app):
        return app.running(self.url)

    async def declare(self, *apps):
        findings = await self._adapter.apply([consumer.subscription for app in apps for consumer in app.consumers])
        assert not findings.faults

    def planned(self, kind):
        """The names of the topics, queues or exchanges that the test's apps need."""
        plans = (self._adapter.plan([consumer.subscription]) for app in self.apps for consumer in app.consumers)
        return {resource.name for plan in plans for resource in plan if resource.kind == kind}

    async def publish(self, values, *, key=None, headers=None):
        """`key` is one key for all, or a function of the value."""
        await asyncio.gather(
            *[
                self._tool.publish(self.topic, value, key=key(value) if callable(key) else key, headers=headers)
                for value in values
            ]
        )

    async def fill(self, app, values, **settings):
        await self.declare(app)
        await self.publish(values, **settings)

    async def run(self, app, values=(), **settings):
        """Publishes, then runs the app until it has settled everything."""
        await self.fill(app, values, **settings)
        async with self.running(app) as runtime:
            await self.idle(runtime)

    async def idle(self, runtime):
        async with asyncio.timeout(PATIENCE):
            await runtime.until_idle()

    async def letters(self, app):
        subscriptions = [consumer.subscription for consumer in app.consumers]
        return [
            letter for found in subscriptions async for batch in self._adapter.dead_letters(found) for letter in batch
        ]

    async def until_shared(self, *runtimes):
        """Returns once each member has its part of the source, where members get parts."""

        def has_a_part(runtime):
            return any(not shard.retry for shard in runtime.engines[0].look_ahead.shards)

        await until(lambda: (all if self.shares_keys else any)(map(has_a_part, runtimes)))

    @abstractmethod
    def refusing(self, destination):
        """An async context manager, for when the apps have started, in which the destination takes no message."""

    @abstractmethod
    def stored_size(self, destination):
        """The bytes of the destination's first message as the broker holds it, metadata included."""

    @abstractmethod
    def clean_up(self):
        """Removes what the test created."""
