"""The in-memory broker's dead letters."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from redrive.brokers.port import LetterBox
from redrive.brokers.records import Letter, Sealed, no_failure
from redrive.brokers.subscription import Subscription, name_of
from redrive.message import Headers
from redrive.testing.memory.topics import Published

if TYPE_CHECKING:
    from redrive.testing.memory.server import MemoryServer

_BATCH = 1000
_POLL = 0.05


def replay_of(letter: Letter, ticket: int = 0, body: bytes | None = None) -> Published:
    failure = no_failure(ticket) if ticket else None
    body = letter.body if body is None else body
    return Published(letter.key, body, Headers(letter.headers), failure, letter.origin, True)


class MemoryLetterBox(LetterBox):
    def __init__(self, server: "MemoryServer", subscription: Subscription) -> None:
        self._server = server
        self._subscription = subscription

    async def look(
        self, *, changing: bool = False, ids: Collection[str] | None = None
    ) -> AsyncGenerator[Sequence[Sealed]]:
        async with self._server.changing_letters if changing else nullcontext():
            letters = self._server.letters(self._subscription)
            for start in range(0, len(letters), _BATCH):
                yield [Sealed(letter.id, letter) for letter in letters[start : start + _BATCH]]

    def read(self, sealed: Sealed) -> Letter:
        letter: Letter = sealed.raw
        return letter

    async def resend(self, letters: Sequence[Sealed], *, ticket: int = 0, body: bytes | None = None) -> None:
        topic = name_of(self._subscription.destination("retry"))
        await asyncio.gather(*(self._server.send(topic, replay_of(sealed.raw, ticket, body)) for sealed in letters))

    async def remove(self, letters: Sequence[Sealed]) -> None:
        self._server.removed_letters.update(sealed.id for sealed in letters)

    def write_log(self, entry: bytes) -> asyncio.Future[None]:
        return self._server.send(self._subscription.audit, Published(None, entry, Headers(())))

    async def read_log(self, *, follow: bool = False) -> AsyncGenerator[Sequence[bytes]]:
        log, seen = self._server.topic(self._subscription.audit).messages, 0
        while seen < len(log) or follow:
            entries, seen = log[seen:], len(log)
            if entries:
                yield [entry.body or b"" for entry in entries]
            else:
                await asyncio.sleep(_POLL)

    async def attended(self) -> bool:
        return bool(self._server.group(self._subscription).members)
