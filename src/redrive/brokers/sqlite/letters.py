"""A consumer's dead letters and their log, which are rows of topics like any other."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from contextlib import aclosing, asynccontextmanager, closing, nullcontext
from sqlite3 import Connection

import msgspec

from redrive.brokers.records import Letter, LetterKind, Origin, Sealed, no_failure
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.brokers.shared.letter_ids import IdRanges
from redrive.brokers.sqlite import topology
from redrive.brokers.sqlite.database import as_json, is_locked, transaction
from redrive.brokers.sqlite.publisher import Forwarded
from redrive.brokers.sqlite.schema import TOPIC_SPAN, Note, Stored
from redrive.brokers.sqlite.shared import Shared
from redrive.brokers.subscription import Subscription
from redrive.brokers.turns import POLL, wait_for_turn
from redrive.brokers.wide_port import LetterBox
from redrive.errors import ConfigError

_KINDS: tuple[LetterKind, ...] = ("invalid", "error")
_BATCH_COUNT = 1000
_BATCH_BYTES = 4 * 2**20
# The `sender` of rows that are no consumer's letters. No queue has this id.
_NOBODY = 0

# A row's id, route and undecoded record.
_Row = tuple[int, LetterKind | None, bytes]
_decode = msgspec.msgpack.Decoder(Stored).decode


class SqliteLetterBox(LetterBox):
    def __init__(self, shared: Shared, subscription: Subscription) -> None:
        self._database = shared.database
        self._publisher = shared.publisher
        self._neighbours = shared.neighbours
        self._subscription = subscription
        self._queue = _NOBODY

    async def look(
        self, *, changing: bool = False, ids: Collection[str] | None = None
    ) -> AsyncGenerator[Sequence[Sealed]]:
        queue = await self._database.ask(topology.find_queue, self._subscription)
        self._queue = queue.id if queue else _NOBODY
        async with self._turn() if changing else nullcontext():
            kinds = {topology.destination(self._subscription, kind): kind for kind in _KINDS}
            # Both ends first, since a replayed letter may come back as the other kind.
            spans = [await self._database.ask(_span, name) for name in kinds]
            id_ranges = IdRanges(ids, "-")
            for (after, last), kind in zip(spans, kinds.values(), strict=True):
                # `after` is the topic's first id less one.
                span = id_ranges.narrow(str(after // TOPIC_SPAN), range(1, last - after + 1))
                wanted = self._rows(after + span.start - 1, after + span.stop - 1, queue and queue.id)
                async with aclosing(wanted) as batches:
                    async for rows in batches:
                        yield [
                            Sealed(f"{row // TOPIC_SPAN}-{row % TOPIC_SPAN}", (row, route or kind, record))
                            for row, route, record in rows
                        ]

    def read(self, sealed: Sealed) -> Letter:
        record = _decode(sealed.raw[2])
        note = record.note or Note(no_failure(), self._origin(record))
        return Letter(sealed.id, sealed.raw[1], record.key, record.body, record.headers, note.failure, note.origin)

    async def resend(self, letters: Sequence[Sealed], *, ticket: int = 0, body: bytes | None = None) -> None:
        if self._queue == _NOBODY:
            raise ConfigError(f"{self._subscription.group} has no queue yet. Run `redrive topology TARGET apply`.")
        target = Forwarded(topology.destination(self._subscription, "retry"), self._queue, "retry")
        failure, now, commits = no_failure(ticket), time.time(), set()
        for sealed in letters:
            record = _decode(sealed.raw[2])
            note = Note(failure, self._origin(record), replayed=True)
            copy = Stored(record.key, record.body if body is None else body, record.headers, now, note)
            commits.add(self._publisher.append(target, copy))
        await all_confirmed(list(commits))

    async def remove(self, letters: Sequence[Sealed]) -> None:
        await self._database.ask(_remove, as_json([sealed.raw[0] for sealed in letters]))

    def write_log(self, entry: bytes) -> asyncio.Future[None]:
        target = Forwarded(self._subscription.audit, _NOBODY, "audit")
        return self._publisher.append(target, Stored(None, entry, (), time.time()))

    async def read_log(self, *, follow: bool = False) -> AsyncGenerator[Sequence[bytes]]:
        after = 0
        while True:
            first, last = await self._database.ask(_span, self._subscription.audit)
            async with aclosing(self._rows(max(after, first), last, _NOBODY)) as batches:
                async for rows in batches:
                    after = rows[-1][0]
                    yield [_decode(record).body or b"" for _, _, record in rows]
            if not follow:
                return
            await asyncio.sleep(POLL)

    async def attended(self) -> bool:
        def ask(connection: Connection) -> bool:
            queue = topology.find_queue(connection, self._subscription)
            members = connection.execute("SELECT presence FROM redrive_members WHERE queue = ?", (queue and queue.id,))
            return any(self._neighbours.pulse(presence) is not None for (presence,) in members.fetchall())

        return await self._database.ask(ask)

    def _origin(self, record: Stored) -> Origin:
        return record.note.origin if record.note else Origin(self._subscription.name, published_at=record.published_at)

    async def _rows(self, after: int, last: int, sender: int | None) -> AsyncGenerator[list[_Row]]:
        while after < last and (rows := await self._database.ask(_batch, after, last, sender)):
            after = rows[-1][0]
            yield rows

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """The lock is an empty database's, since that works on every system and ends with the process."""

        async def claim() -> bool:
            try:
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.Error as error:
                if is_locked(error):
                    return False
                raise ConfigError(f"{path} cannot be locked: {error}.") from None
            return True

        await self._database.ask(topology.ensure_topic, self._subscription.audit)
        path = self._neighbours.folder / f"letters-{self._queue}.lock"
        try:
            path.parent.mkdir(exist_ok=True)
            lock = sqlite3.connect(path, timeout=0, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"{path} cannot be created: {error}. Check that you may write there.") from None
        with closing(lock):
            await wait_for_turn(claim, self._subscription.name)
            yield


def _span(connection: Connection, topic: str) -> tuple[int, int]:
    query = "SELECT id * ?1, id * ?1 + published FROM redrive_topics WHERE name = ?2"
    span: tuple[int, int] = connection.execute(query, (TOPIC_SPAN, topic)).fetchone() or (0, 0)
    return span


def _batch(connection: Connection, after: int, last: int, sender: int | None) -> list[_Row]:
    """What other consumers sent to a shared topic is left out."""
    rows: list[_Row] = []
    room = _BATCH_BYTES
    query = """SELECT id, route, record FROM redrive_messages
        WHERE id > ? AND id <= ? AND (sender IS NULL OR sender = ?) ORDER BY id LIMIT ?"""
    with closing(connection.execute(query, (after, last, sender, _BATCH_COUNT))) as cursor:
        for row in cursor:
            rows.append(row)
            if (room := room - len(row[2])) <= 0:
                break
    return rows


def _remove(connection: Connection, rows: str) -> None:
    """One that some group has yet to consume from the dead-letter topic stays, as an ordinary message."""
    chosen = "id IN (SELECT value FROM json_each(?))"
    with transaction(connection):
        connection.execute(
            f"""DELETE FROM redrive_messages WHERE {chosen} AND NOT EXISTS (
                SELECT 1 FROM redrive_routes r CROSS JOIN redrive_pending p
                WHERE r.topic = redrive_messages.id / {TOPIC_SPAN} AND p.queue = r.queue
                AND p.message = redrive_messages.id)""",
            (rows,),
        )
        connection.execute(f"UPDATE redrive_messages SET sender = {_NOBODY}, route = NULL WHERE {chosen}", (rows,))
