"""Reads a topic from end to end without consuming it, as listing dead letters or a log does."""

from collections.abc import AsyncGenerator, Sequence

from redrive.brokers.sql.database import Database
from redrive.brokers.sql.format import TOPIC_SPAN
from redrive.brokers.sql.operations import Row


async def offsets_of(database: Database, name: str) -> tuple[int, range]:
    """The topic's id, and every offset that it has used. A topic that does not exist has none."""
    rows = await database.query("SELECT id, published FROM redrive_topics WHERE name = $1", name)
    topic, published = rows[0] if rows else (0, 0)
    return topic, range(1, published + 1)


async def read_topic(database: Database, topic: int, offsets: range, sender: int) -> AsyncGenerator[Sequence[Row]]:
    """The rows at those offsets, in batches. What other consumers sent to a shared topic is left out."""
    after, last = topic * TOPIC_SPAN + offsets.start - 1, topic * TOPIC_SPAN + offsets.stop - 1
    while after < last and (rows := await database.read_rows(after, last, sender)):
        after = rows[-1][0]
        yield rows
