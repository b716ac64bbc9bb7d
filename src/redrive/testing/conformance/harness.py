"""What a scenario may do to a broker. A subclass supplies the little that differs from one broker to the next."""

import asyncio
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

import pytest

from redrive.app import App
from redrive.brokers.port import Capabilities
from redrive.brokers.records import Letter
from redrive.brokers.shared.broker import Broker
from redrive.brokers.shared.delays import with_ladder
from redrive.brokers.subscription import Address
from redrive.control.logs import AppLogs
from redrive.deadletters import DeadLetters, Filter
from redrive.errors import ConfigError
from redrive.runtime import Runtime
from redrive.testing.conformance.waiting import DEADLINE, eventually, until


class _UnorderedApp(App):
    """An app for a broker that keeps no order, on which the default of key order would be refused."""

    def consumer(self, *arguments: Any, **settings: Any) -> Any:
        settings.setdefault("order", None)
        return super().consumer(*arguments, **settings)


class _AppWithoutParking(App):
    """An app for a broker that cannot park, on which the default of `park_for` would be refused."""

    def consumer(self, *arguments: Any, **settings: Any) -> Any:
        settings.setdefault("park_for", 0)
        return super().consumer(*arguments, **settings)


class Harness(ABC):
    """One test's way to a broker. A subclass sets `url` in its `__init__`, where it may ask `request` for fixtures."""

    # The transport's `name`.
    kind: str
    url: str
    # The PostgreSQL URL for redrive's own records, where the broker cannot hold them.
    state: str | None = None
    # Client options for every app.
    options: ClassVar[dict[str, Any]] = {}
    # Options under which a member that sends no heartbeat for `silence` seconds is put out of its group.
    impatient: ClassVar[dict[str, Any]] = {}
    silence: float = 0
    # Within 10 bytes of the most that the broker takes, for a message with no key or headers.
    largest_body: int

    def __init__(self, request: pytest.FixtureRequest, folder: Path) -> None:
        # All that a test creates on a server has a name that starts with this.
        self.topic = f"t{uuid.uuid4().hex[:12]}"
        self.group = f"{self.topic}-billing"
        self.apps: list[App] = []
        # Whether the test publishes with a delay, for which consumers make more destinations.
        self.delays = False
        self._app_type = App

    # What a subclass supplies.

    @abstractmethod
    def refusing(self, destination: str) -> AbstractAsyncContextManager[None]:
        """A context, entered once the apps have started, in which the destination takes no message."""

    def refusing_to_park(self) -> AbstractAsyncContextManager[None]:
        """As `refusing`, for the parking lots. Override it unless they are a destination named `CONSUMER.parked`."""
        return self.refusing(f"{self.topic}.{self.group}.parked")

    @abstractmethod
    def stored_size(self, destination: str) -> int:
        """The bytes of the destination's first message as the broker holds it, metadata included."""

    @abstractmethod
    def clean_up(self) -> None:
        """Removes what the test created. It is called on a thread, and may block."""

    @property
    def source_with_history(self) -> Address:
        """A source that is given the topic's messages and keeps settled ones. Override it unless the topic does."""
        return self.topic

    # What scenarios call.

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Connects for the length of one test."""
        self._tool = self.app("tool")
        try:
            async with self.running(self._tool) as runtime:
                self._adapter = self.client_of(runtime)
                if not self.capabilities.keeps_order:
                    self._app_type = _UnorderedApp
                elif not self.capabilities.parks:
                    self._app_type = _AppWithoutParking
                yield
        finally:
            await asyncio.to_thread(self.clean_up)

    @property
    def client(self) -> Broker:
        """An open connection that consumes nothing."""
        return self._adapter

    def client_of(self, runtime: Runtime) -> Broker:
        """The connection that an app runs on."""
        return runtime.broker

    @property
    def capabilities(self) -> Capabilities:
        """What the transport says that this broker can do."""
        return self.client.transport.capabilities

    def app(self, name: str = "billing", *, options: Mapping[str, Any] | None = None, **settings: Any) -> App:
        """A new app with no consumer. Apps of one name are members of one group."""
        app = self._app_type(
            f"{self.topic}-{name}", options={self.kind: {**self.options, **(options or {})}}, **settings
        )
        self.apps.append(app)
        return app

    def idle_app(self, name: str = "billing", **settings: Any) -> App:
        """An app that consumes the topic and does nothing, for declaring it and reading its dead letters."""
        app = self.app(name)

        @app.consumer(self.topic, **settings)
        async def handle(number: int) -> None: ...

        return app

    def running(self, app: App) -> Runtime:
        """Runs the app on this broker, in an `async with`."""
        return app.running(self.url, state=self.state)

    async def declare(self, *apps: App) -> None:
        """Creates what the apps' consumers need."""
        findings = await self.client.apply([consumer.subscription for app in apps for consumer in app.consumers])
        assert not findings.faults, findings.faults

    def planned(self, kind: str) -> set[str]:
        """The names of the topics, queues or exchanges that the test's apps need."""
        resources = []
        for app in self.apps:
            # Nothing was created for an app that was refused.
            with suppress(ConfigError):
                subscriptions = [consumer.subscription for consumer in app.consumers]
                if self.delays:
                    subscriptions = [with_ladder(each, self.capabilities) for each in subscriptions]
                resources += self.client.plan(subscriptions)
                for log in AppLogs.of(app.name, app.consumers) if app.consumers else ():
                    resources += self.client.store.plan(log)
        return {resource.name for resource in resources if resource.kind == kind}

    async def publish(self, values: Iterable[object], *, key: Any = None, headers: Any = None) -> None:
        """Publishes to the topic. `key` is one key for all, or a function of the value."""
        await asyncio.gather(
            *[
                self._tool.publish(self.topic, value, key=key(value) if callable(key) else key, headers=headers)
                for value in values
            ]
        )

    async def fill(self, app: App, values: Iterable[object], **settings: Any) -> None:
        """Declares the app, then publishes."""
        await self.declare(app)
        await self.publish(values, **settings)

    async def run(self, app: App, values: Iterable[object] = (), **settings: Any) -> None:
        """Publishes, then runs the app until it has settled everything."""
        await self.fill(app, values, **settings)
        async with self.running(app) as runtime:
            await self.idle(runtime)

    async def idle(self, runtime: Runtime) -> None:
        """Returns once the running app has settled everything."""
        async with asyncio.timeout(DEADLINE):
            await runtime.until_idle()

    async def letters(self, app: App) -> list[Letter]:
        """The dead letters of the app's consumers."""
        boxes = [self.client.letter_box(consumer.subscription) for consumer in app.consumers]
        return [box.read(letter) for box in boxes async for batch in box.scan() for letter in batch]

    async def go_past_letters(self, app: App) -> None:
        """Releases the keys of the app's dead letters, and runs it until it has settled everything."""
        await DeadLetters(self.client, app.consumers).release(Filter(), by="ann")
        await self.run(app)

    async def until_shared(self, *runtimes: Runtime) -> None:
        """Returns once each member has its part of the source, where members get parts."""

        def has_a_part(runtime: Runtime) -> bool:
            return any(not shard.retry for shard in runtime.engines[0].look_ahead.shards)

        await until(lambda: (all if self.capabilities.shares_keys else any)(map(has_a_part, runtimes)))

    async def until_no_consumer(self, app: App) -> None:
        """Returns once the broker knows that the app has stopped. A member may outlast its app by a session."""

        async def all_gone() -> bool:
            boxes = [self.client.letter_box(consumer.subscription) for consumer in app.consumers]
            return not any([await box.has_consumer() for box in boxes])

        await eventually(all_gone)
