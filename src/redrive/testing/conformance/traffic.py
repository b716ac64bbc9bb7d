"""An app whose calls to a dependency fail as a scenario says, for the scenarios about incidents."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import by_key
from redrive.testing.conformance.waiting import DEADLINE


def keys(prefix: str, count: int, distinct: int | None = None) -> list[str]:
    """That many keys which start with the prefix. They all differ, unless `distinct` limits how many do."""
    return [f"{prefix}{number % (distinct or count)}" for number in range(count)]


class Traffic:
    """An app whose handler awaits `call` with the message's key. `settings` go to its consumer."""

    def __init__(self, broker: Harness, call: Callable[[str], Awaitable[None]], **settings: Any) -> None:
        self.app = broker.app()
        # A message is its own index in this list.
        self.keys: list[str] = []
        self.failed_tries = 0
        # When each message succeeded, in that order.
        self.handled_at: dict[int, float] = {}
        self._sent_at: list[float] = []
        self._broker = broker

        @self.app.consumer(broker.topic, **settings)
        async def handle(number: int) -> None:
            try:
                await call(self.keys[number])
            except Exception:
                self.failed_tries += 1
                raise
            self.handled_at.setdefault(number, time.monotonic())

    async def fill(self, *runs: list[str]) -> None:
        """Declares the app, and publishes a message for each key, run after run."""
        await self._broker.declare(self.app)
        for run in runs:
            await self.send(run)

    async def send(self, keys: Iterable[str]) -> None:
        """Publishes a message for each key."""
        first = len(self.keys)
        self.keys += keys
        self._sent_at += [time.monotonic()] * (len(self.keys) - first)
        await self._broker.publish(range(first, len(self.keys)), key=self.keys.__getitem__)

    async def stream(self, keys: list[str], until: Callable[[], object]) -> None:
        """Publishes a message for each key ten times a second, at least once and until the condition is true."""
        async with asyncio.timeout(2 * DEADLINE):
            while True:
                await asyncio.gather(self.send(keys), asyncio.sleep(0.1))
                if until():
                    return

    def is_handled(self, prefix: str = "") -> bool:
        """Whether every message whose key starts with the prefix has succeeded."""
        return all(number in self.handled_at for number, key in enumerate(self.keys) if key.startswith(prefix))

    def delays(self, prefix: str) -> list[float]:
        """The seconds from publishing to success, of the handled messages whose keys start so, shortest first."""
        chosen = (number for number in self.handled_at if self.keys[number].startswith(prefix))
        return sorted(self.handled_at[number] - self._sent_at[number] for number in chosen)

    async def check_all_handled_in_order(self) -> None:
        """Fails unless every message succeeded, in its key's order, and there is no dead letter."""
        assert not await self._broker.letters(self.app)
        assert by_key(self.handled_at, self.keys.__getitem__) == by_key(range(len(self.keys)), self.keys.__getitem__)
