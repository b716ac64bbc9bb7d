"""Dead letters that still hold their keys, but are not listed."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from redrive.brokers.shared.scratch import scratch_database

_SCHEMA = "CREATE TABLE missing (consumer, hold_id, key, since, parked); CREATE INDEX by_age ON missing (since)"
_BETWEEN_PAUSES = 1000


class MissingLetter(NamedTuple):
    """A dead letter that still holds its key, but is not listed.

    Its replay may be on the way, another tool may have removed it, or it may be where redrive cannot read.
    """

    consumer: str
    hold_id: str
    # The key or the order function's value. One of more than 64 bytes is given as its hash.
    key: bytes
    since: float
    parked: int


class MissingLetters:
    """Missing letters, the oldest first. They are on disk, since a whole replay is missing until it has run."""

    def __init__(self) -> None:
        self.consumers: set[str] = set()
        # How many messages wait behind them.
        self.parked = 0
        self._count = 0
        self._database = scratch_database(self, _SCHEMA)

    @classmethod
    async def collect(cls, letters: Iterable[MissingLetter | None]) -> Self:
        """Takes those that are not `None`, and lets other tasks run in between."""
        missing = cls()
        for number, letter in enumerate(letters, 1):
            if letter:
                missing._database.execute("INSERT INTO missing VALUES (?, ?, ?, ?, ?)", letter)
                missing.consumers.add(letter.consumer)
                missing.parked += letter.parked
                missing._count += 1
            if not number % _BETWEEN_PAUSES:
                await asyncio.sleep(0)
        return missing

    def __iter__(self) -> Iterator[MissingLetter]:
        for row in self._database.execute("SELECT * FROM missing ORDER BY since"):
            yield MissingLetter(*row)

    def __len__(self) -> int:
        return self._count
