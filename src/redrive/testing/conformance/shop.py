"""An app that makes dead letters, for the scenarios that list and replay them."""

import asyncio
from contextlib import aclosing
from typing import Any

from redrive import DeadLetter, Message, Policy, Rule
from redrive.brokers.records import Letter
from redrive.deadletters import DeadLetters, Filter
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.waiting import DEADLINE


class Shop:
    """An app whose handler fails until it is `fixed`."""

    def __init__(
        self,
        broker: Harness,
        name: str = "billing",
        source: str | None = None,
        policy: Policy | None = None,
        **settings: Any,
    ) -> None:
        self.broker = broker
        self.app = broker.app(name)
        self.fixed = False
        self.tried: list[Message] = []
        self.handled: list[Message] = []
        # Its work is to make dead letters in bulk, which the brake would take for an outage.
        settings.setdefault("brake", None)

        @self.app.consumer(source or broker.topic, policy=policy or Policy(Rule(Exception, DeadLetter())), **settings)
        async def handle(message: Message) -> None:
            self.tried.append(message)
            if not self.fixed:
                raise ValueError(f"order {len(self.tried)} has no price")
            self.handled.append(message)

        self.subscription = self.app.consumers[0].subscription
        self.letters = DeadLetters(broker.client, self.app.consumers)

    async def fail(self, count: int, **settings: Any) -> None:
        """Makes that many dead letters, and leaves no consumer that a replay would wait for."""
        await self.broker.run(self.app, range(count), **settings)
        await self.broker.until_no_consumer(self.app)

    async def drain(self) -> list[int]:
        """Starts the mended app, and returns the numbers that it has handled."""
        self.fixed = True
        await self.broker.run(self.app)
        return self.numbers()

    def numbers(self) -> list[int]:
        """The numbers that it has handled, sorted."""
        return sorted(int(message.body or b"") for message in self.handled)

    async def listed(self, **conditions: Any) -> list[Letter]:
        """The dead letters that match a `Filter` of these conditions."""
        async with aclosing(self.letters.browse(Filter(**conditions))) as batches:
            return [found.letter async for batch in batches for found in batch]

    async def until_listed(self, count: int) -> list[Letter]:
        """The dead letters, once there are that many."""
        async with asyncio.timeout(DEADLINE):
            while len(letters := await self.listed()) < count:
                await asyncio.sleep(0.1)
        return letters
