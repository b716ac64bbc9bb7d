"""Reads a consumer's invalid and error destinations."""

from collections.abc import AsyncIterator
from sqlite3 import Connection

import msgspec

from redrive.brokers.records import UNTRIED, Failure, Letter, LetterKind, Origin
from redrive.brokers.sqlite import topology
from redrive.brokers.sqlite.database import Database, as_json
from redrive.brokers.sqlite.reading import unpack
from redrive.brokers.sqlite.schema import TOPIC_SPAN, Note
from redrive.brokers.subscription import Subscription

_BATCH_COUNT = 1000
_BATCH_BYTES = 4 * 2**20

# For a message that was published straight to the destination.
_UNKNOWN_FAILURE = Failure("", "", "", "", UNTRIED, None)


async def read_letters(database: Database, subscription: Subscription) -> AsyncIterator[list[Letter]]:
    kinds: tuple[LetterKind, ...] = ("invalid", "error")
    queue = await database.ask(topology.find_queue, subscription)
    for name, kind in {topology.destination(subscription, kind): kind for kind in kinds}.items():
        after, last = await database.ask(_span, name)
        while after < last:
            after, letters = await database.ask(_batch, after, last, queue and queue.id, kind, subscription.name)
            if letters:
                yield letters


def _span(connection: Connection, topic: str) -> tuple[int, int]:
    query = "SELECT id * ?1, id * ?1 + published FROM redrive_topics WHERE name = ?2"
    span: tuple[int, int] = connection.execute(query, (TOPIC_SPAN, topic)).fetchone() or (0, 0)
    return span


def _batch(
    connection: Connection, after: int, last: int, queue: int | None, kind: LetterKind, source: str
) -> tuple[int, list[Letter]]:
    """Returns where to go on from, and the letters. Those that other consumers sent to a shared topic are left out."""
    (sizes,) = connection.execute(
        """SELECT json_group_array(json_array(id, length(record))) FROM (
            SELECT id, record FROM redrive_messages
            WHERE id > ? AND id <= ? AND (sender IS NULL OR sender = ?) ORDER BY id LIMIT ?)""",
        (after, last, queue, _BATCH_COUNT),
    ).fetchone()
    wanted: list[int] = []
    room = _BATCH_BYTES
    for message, size in msgspec.json.decode(sizes):
        wanted.append(message)
        if (room := room - size) <= 0:
            break
    listing, records = connection.execute(
        """SELECT json_group_array(json_array(m.id, route)), CAST(group_concat(record, '') AS BLOB)
        FROM json_each(?) CROSS JOIN redrive_messages m WHERE m.id = value""",
        (as_json(wanted),),
    ).fetchone()
    rows = msgspec.json.decode(listing)
    letters = []
    for (message, route), record in zip(rows, unpack(len(rows), records), strict=True):
        note = record.note or Note(_UNKNOWN_FAILURE, Origin(source, published_at=record.published_at))
        name = f"{message // TOPIC_SPAN}-{message % TOPIC_SPAN}"
        letters.append(Letter(name, route or kind, record.key, record.body, record.headers, note.failure, note.origin))
    return wanted[-1] if wanted else last, letters
