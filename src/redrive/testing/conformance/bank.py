"""An app whose messages are numbered updates to accounts, for the scenarios about parking."""

import asyncio
from typing import Any

from redrive import App, BadMessage, Message
from redrive.brokers.shared.parking.summary import ParkingSummary
from redrive.brokers.subscription import Address
from redrive.deadletters import DeadLetters, Filter
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.waiting import eventually


class Bank:
    """An app whose updates fail for as long as they are in `broken`. `settings` go to its consumer."""

    def __init__(
        self,
        broker: Harness,
        *broken: int,
        error: Exception | None = None,
        source: Address | None = None,
        **settings: Any,
    ) -> None:
        self.broker = broker
        self.broken = set(broken)
        # An update that is here waits for its event before it succeeds.
        self.gates: dict[int, asyncio.Event] = {}
        self.tried: list[int] = []
        self.handled: list[int] = []
        # Each update's latest try, and the app that ran it.
        self.messages: dict[int, Message] = {}
        self.ran_in: dict[int, App] = {}
        self._error = error or BadMessage("it has no amount")
        self._source = source or broker.topic
        self._settings = settings
        self.app = self.member()
        self.subscription = self.app.consumers[0].subscription
        self.letters = DeadLetters(broker.client, self.app.consumers)

    def member(self, **settings: Any) -> App:
        """Another app in the same group."""
        app = self.broker.app()

        @app.consumer(self._source, **self._settings | settings)
        async def handle(number: int, message: Message) -> None:
            self.tried.append(number)
            self.messages[number], self.ran_in[number] = message, app
            if number in self.broken:
                raise self._error.with_traceback(None)
            if gate := self.gates.get(number):
                await gate.wait()
            self.handled.append(number)

        return app

    async def replay(self) -> None:
        """Replays every letter, without waiting for a consumer."""
        await self.letters.replay(Filter(), by="ann", trial=0)

    async def mend_and_replay(self) -> None:
        """As `replay`, once no update fails any more."""
        self.broken.clear()
        await self.replay()

    async def dead(self) -> list[int]:
        """The numbers of the dead letters, sorted."""
        return sorted(int(letter.body or b"") for letter in await self.broker.letters(self.app))

    async def parking(self) -> ParkingSummary:
        """What is parked, as an operator's tools see it."""
        return await self.broker.client.letter_box(self.subscription).parking()

    async def until_parked(self, count: int, keys: int = 1) -> None:
        """Returns once that many messages wait behind the letters of that many keys."""

        async def is_reached() -> bool:
            summary = await self.parking()
            return (summary.parked, len(summary.blocked)) == (count, keys)

        await eventually(is_reached)

    async def until_lots_are_empty(self) -> None:
        """Returns once no record is left in any lot."""

        async def are_empty() -> bool:
            return not any([lot async for lot in self.broker.client.transport.read_lots(self.subscription)])

        await eventually(are_empty)
