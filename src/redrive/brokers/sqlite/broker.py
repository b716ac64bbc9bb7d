"""The broker port, on a SQLite file."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any

from redrive.brokers.port import Findings, Lag, Resource
from redrive.brokers.records import Record
from redrive.brokers.sqlite import topology
from redrive.brokers.sqlite.consuming.feed import SqliteFeed
from redrive.brokers.sqlite.database import Database
from redrive.brokers.sqlite.lag import measure_lag
from redrive.brokers.sqlite.letters import SqliteLetterBox
from redrive.brokers.sqlite.presence import Neighbours
from redrive.brokers.sqlite.pruning import prune_forever
from redrive.brokers.sqlite.publisher import Publisher, failed
from redrive.brokers.sqlite.schema import Stored
from redrive.brokers.sqlite.settings import parse
from redrive.brokers.sqlite.shared import CLOSING_PATIENCE, Shared
from redrive.brokers.subscription import Address, Subscription, name_of
from redrive.brokers.wide_port import Broker, Feed, LetterBox, Listener
from redrive.errors import BrokerUnreachable, ConfigError, PublishError, TooLarge
from redrive.telemetry.health import Health


class SqliteBroker(Broker):
    def __init__(self, url: str, options: Mapping[str, Any], health: Health, *, declare: bool = True) -> None:
        self._settings = parse(url, options)
        self._max_message_bytes = self._settings.options.max_message_bytes
        self._health = health
        self._declare = declare
        self._shared: Shared | None = None
        self._feeds: list[SqliteFeed] = []
        self._pruner: asyncio.Task[None] | None = None

    async def open(self) -> None:
        if self._shared:
            return
        options = self._settings.options
        database = Database(self._settings, self._health, declare=self._declare)
        await database.open()
        neighbours = Neighbours(database.path)
        publisher = Publisher(database, neighbours, options.publish_timeout, declare=self._declare)
        self._shared = Shared(database, neighbours, publisher, self._health, options.lease)

    async def close(self) -> None:
        shared, self._shared = self._shared, None
        if not shared:
            return
        if self._pruner:
            self._pruner.cancel()
            self._pruner = None
        # A feed that is still open was not drained.
        await asyncio.gather(*(feed.close(clean=False) for feed in self._feeds))
        self._feeds.clear()
        await shared.publisher.close(CLOSING_PATIENCE)
        await shared.database.close()

    def publish(self, destination: Address, record: Record) -> asyncio.Future[None]:
        shared = self._shared
        if not shared:
            return failed(PublishError("The broker is not open."))
        size = len(record.body or b"") + len(record.key or b"")
        for name, value in record.headers:
            size += len(name) + len(value or b"")
        if size > self._max_message_bytes:
            return failed(
                TooLarge(
                    f"The message has {size:,} bytes; the option max_message_bytes is {self._max_message_bytes:,}."
                )
            )
        if not self._pruner:
            self._start_pruning(shared)
        stored = Stored(record.key, record.body, tuple(record.headers), time.time())
        return shared.publisher.append(name_of(destination), stored)

    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        return topology.plan(subscriptions)

    async def check(self, subscriptions: Sequence[Subscription]) -> Findings:
        self.plan(subscriptions)
        faults = []
        for subscription in subscriptions:
            faults += await self._opened().database.ask(topology.missing, subscription)
        return Findings(faults=list(dict.fromkeys(faults)))

    async def apply(self, subscriptions: Sequence[Subscription]) -> Findings:
        self.plan(subscriptions)
        if self._declare:
            for subscription in subscriptions:
                await self._opened().database.ask(topology.declare, subscription)
        return await self.check(subscriptions)

    async def lag(self, subscription: Subscription) -> Lag:
        return await self._opened().database.ask(measure_lag, subscription)

    async def subscribe(self, subscription: Subscription, listener: Listener) -> Feed:
        shared = self._opened()
        findings = await self.apply([subscription])
        queue = await shared.database.ask(topology.find_queue, subscription)
        if findings.faults or not queue:
            raise ConfigError(f"{' '.join(findings.faults)} Run `redrive topology TARGET apply`.")
        feed = SqliteFeed(shared, subscription, queue, listener)
        await feed.start()
        self._feeds.append(feed)
        if not self._pruner:
            self._start_pruning(shared)
        return feed

    def letter_box(self, subscription: Subscription) -> LetterBox:
        return SqliteLetterBox(self._opened(), subscription)

    def _opened(self) -> Shared:
        if not self._shared:
            raise BrokerUnreachable(f"{self._settings.path} is not open.")
        return self._shared

    def _start_pruning(self, shared: Shared) -> None:
        """Not on opening, so that a command that only looks deletes nothing."""
        self._pruner = asyncio.create_task(prune_forever(shared.database))
