"""One client's connection to the in-memory broker."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from redrive.brokers.port import Broker, Feed, Findings, Lag, LetterBox, Listener, Resource
from redrive.brokers.records import Record
from redrive.brokers.subscription import Address, Subscription, name_of
from redrive.errors import BrokerUnreachable
from redrive.message import Headers
from redrive.telemetry.health import Health
from redrive.testing.faults import Fault
from redrive.testing.memory.feed import UNREACHABLE, MemoryFeed
from redrive.testing.memory.letters import MemoryLetterBox
from redrive.testing.memory.topics import Published

if TYPE_CHECKING:
    from redrive.testing.memory.server import MemoryServer


class MemoryBroker(Broker):
    """Topics exist as soon as they are named, so there is no topology to get wrong."""

    def __init__(self, url: str, options: Mapping[str, Any], health: Health, *, declare: bool = True) -> None:
        self._server: MemoryServer = options["server"]
        self._health = health
        self._feeds: list[MemoryFeed] = []
        self._cuts: list[Fault] = []

    def cut_off(self, fault: Fault) -> None:
        self._cuts.append(fault)
        for feed in self._feeds:
            feed.cut_off(fault)

    async def open(self) -> None:
        self._server.attach()
        if self._server.down:
            raise BrokerUnreachable(UNREACHABLE)

    async def close(self) -> None:
        if sent := [confirmation for _, _, confirmation in self._server.unconfirmed]:
            await asyncio.wait(sent, timeout=self._server.confirm_timeout)

    def publish(self, destination: Address, record: Record) -> asyncio.Future[None]:
        message = Published(record.key, record.body, Headers(tuple(record.headers)))
        return self._server.send(name_of(destination), message)

    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        purposes = {found.name: "source" for found in subscriptions}
        for found in subscriptions:
            purposes |= {name_of(found.destination(kind)): kind for kind in ("retry", "invalid", "error")}
        return [Resource("topic", name, purpose, {}) for name, purpose in purposes.items()]

    async def check(self, subscriptions: Sequence[Subscription]) -> Findings:
        return Findings()

    async def apply(self, subscriptions: Sequence[Subscription]) -> Findings:
        for subscription in subscriptions:
            self._server.group(subscription)
        return Findings()

    async def lag(self, subscription: Subscription) -> Lag:
        return Lag(self._server.group(subscription).backlog)

    async def subscribe(self, subscription: Subscription, listener: Listener) -> Feed:
        self._feeds.append(feed := MemoryFeed(self._server, subscription, listener, self._health))
        for fault in self._cuts:
            if fault.active:
                feed.cut_off(fault)
        return feed

    def letter_box(self, subscription: Subscription) -> LetterBox:
        return MemoryLetterBox(self._server, subscription)
