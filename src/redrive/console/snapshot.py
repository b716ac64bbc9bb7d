"""A copy of all the dead letters, in a temporary file.

Searches, pages and open letters are served from it. So memory stays bounded, and none of them waits for the broker,
which on RabbitMQ could find one letter only by reading the whole queue.
"""

import asyncio
import sqlite3
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing

import msgspec

from redrive.brokers.shared.scratch import scratch_database
from redrive.deadletters import DeadLetters, Found, KeyState, MissingLetters
from redrive.deadletters.parked import UNKNOWN, ParkedKeys
from redrive.errors import BROKER_ERRORS
from redrive.telemetry.redact import scrub

Entry = tuple[Found, KeyState]

# Letters are compressed together, since their tracebacks are much alike. Opening one reads its whole chunk.
_CHUNK = 50
_POLL_INTERVAL = 0.02
# If the parked keys take longer than this to read, letters are shown without them at first.
_PARKED_WAIT = 0.3
_SCHEMA = """
    CREATE TABLE chunks (number INTEGER PRIMARY KEY, data);
    CREATE TABLE ids (id TEXT, chunk, PRIMARY KEY (id, chunk)) WITHOUT ROWID"""
_DECODER = msgspec.json.Decoder(list[Entry])

CUT_SHORT = "The reading was cut short. The console's terminal may say why."


def disk_fault(error: sqlite3.Error) -> str:
    """Returns what the page says when a temporary file cannot be written."""
    return f"The console could not write its temporary file: {error}. Make room, or set `TMPDIR` to a larger disk."


class Snapshot:
    """One pass over all the dead letters, which can be read while it is under way. It first awaits `need_broker`."""

    def __init__(self, letters: DeadLetters, need_broker: Callable[[], Awaitable[None]]) -> None:
        # The epoch time at which the pass began.
        self.at = time.time()
        self.fault: str | None = None
        # The letters that hold a key and are not listed.
        self.missing = MissingLetters()
        # `None` until the parked keys have been read.
        self.parked: ParkedKeys | None = None
        # Why some consumers' parked keys could not be read.
        self.parked_unknown: list[str] = []
        # Two snapshots that hold the same letters have the same version.
        self.version = 0
        self._chunks = 0
        self._database = scratch_database(self, _SCHEMA)
        self.task = asyncio.create_task(self._read(letters, need_broker))

    def chunk(self, number: int) -> list[Entry]:
        """Returns the letters of one chunk."""
        (data,) = self._database.execute("SELECT data FROM chunks WHERE number = ?", (number,)).fetchone()
        return _DECODER.decode(zlib.decompress(data))

    async def chunks(self) -> AsyncIterator[tuple[int, list[Entry]]]:
        """Yields every chunk with its number, and waits for those that have yet to be read."""
        number = 0
        while number < self._chunks or not self.task.done():
            if number < self._chunks:
                yield number, self.chunk(number)
                number += 1
            await asyncio.sleep(0 if number < self._chunks else _POLL_INTERVAL)

    async def find(self, consumer: str, id: str) -> Entry | None:
        """Returns a letter as soon as it has been read, or `None` if the pass ends without it."""
        while True:
            for (number,) in self._database.execute("SELECT chunk FROM ids WHERE id = ?", (id,)).fetchall():
                for found, key in self.chunk(number):
                    if (found.consumer, found.letter.id) == (consumer, id):
                        return found, key
            if self.task.done():
                return None
            await asyncio.sleep(_POLL_INTERVAL)

    async def _read(self, letters: DeadLetters, need_broker: Callable[[], Awaitable[None]]) -> None:
        # Until the end is reached, so that part of the letters is never taken for all of them.
        fault: str | None = CUT_SHORT
        try:
            await need_broker()
            await self._copy(letters)
            fault = None
        except BROKER_ERRORS as error:
            fault = scrub(str(error))
        except sqlite3.Error as error:
            fault = disk_fault(error)
        finally:
            self.fault = fault

    async def _copy(self, letters: DeadLetters) -> None:
        reading = asyncio.create_task(letters.parked_keys(allow_unknown=True))
        # The number of chunks that were stored before the parked keys had been read.
        early = 0
        try:
            await asyncio.wait([reading], timeout=_PARKED_WAIT)
            async with aclosing(letters.browse()) as batches:
                async for batch in batches:
                    self.parked = reading.result() if reading.done() else None
                    for start in range(0, len(batch), _CHUNK):
                        self._add(batch[start : start + _CHUNK])
                    early = early if self.parked else self._chunks
            self.parked = await reading
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
        self.parked_unknown = [scrub(text) for text in self.parked.unknown.values()]
        for number in range(early):
            self._store(number, [found for found, _ in self.chunk(number)])
            await asyncio.sleep(0)
        self.missing = await letters.missing(self.parked)

    def _add(self, letters: list[Found]) -> None:
        number, ids = self._chunks, [found.letter.id for found in letters]
        self._store(number, letters)
        self._database.executemany("INSERT OR IGNORE INTO ids VALUES (?, ?)", [(id, number) for id in ids])
        self.version = (self.version + sum(map(hash, ids))) % 2**48
        self._chunks += 1

    def _store(self, number: int, letters: list[Found]) -> None:
        entries = [(found, self.parked.of(*found) if self.parked else UNKNOWN) for found in letters]
        data = zlib.compress(msgspec.json.encode(entries), 1)
        self._database.execute("INSERT OR REPLACE INTO chunks VALUES (?, ?)", (number, data))
