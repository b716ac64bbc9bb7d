"""A consumer's dead letters, which are rows of topics like any other."""

from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing

from redrive.brokers.records import (
    LETTER_KINDS,
    FailureRecord,
    LetterContent,
    Origin,
    RawLetter,
    Record,
    no_failure,
)
from redrive.brokers.shared.letter_ids import IdRanges
from redrive.brokers.sql.database import Database
from redrive.brokers.sql.format import NO_SENDER, TOPIC_SPAN, decode_message, moved_message_id
from redrive.brokers.sql.pruning import SETTLED_BY_ALL
from redrive.brokers.sql.reading import offsets_of, read_topic
from redrive.brokers.subscription import Subscription, name_of


async def scan_letters(
    database: Database, subscription: Subscription, sender: int, ids: Collection[str] | None
) -> AsyncGenerator[Sequence[RawLetter]]:
    """As `Transport.scan`. `sender` is the id of the consumer's queue, and a letter's `raw` is its row."""
    kinds = {name_of(subscription.destination(kind)): kind for kind in LETTER_KINDS}
    # Both ends are found first, since a replayed letter may come back as the other kind.
    topics = [await offsets_of(database, name) for name in kinds]
    id_ranges = IdRanges(ids, "-")
    for (topic, offsets), kind in zip(topics, kinds.values(), strict=True):
        async with aclosing(read_topic(database, topic, id_ranges.narrow(str(topic), offsets), sender)) as batches:
            async for rows in batches:
                yield [RawLetter(f"{topic}-{row[0] % TOPIC_SPAN}", kind, row) for row in rows]


def read_letter(subscription: Subscription, letter: RawLetter) -> LetterContent:
    """Decodes a letter. One that was published straight to its destination has no failure."""
    row, route, record = letter.raw
    stored = decode_message(record)
    if moved := stored.moved:
        failure = FailureRecord(route, moved.failure, moved.origin, moved.replayed)
    else:
        failure = FailureRecord(None, no_failure(), Origin(subscription.name, published_at=stored.published_at))
    message_id = moved_message_id(subscription.name, row, moved)
    return LetterContent(Record(stored.body, stored.key, stored.headers), failure, stored.published_at, message_id)


async def delete_letters(database: Database, letters: Sequence[RawLetter]) -> None:
    """Deletes the letters. One that a group has yet to consume from its topic stays there as an ordinary message."""
    if rows := ", ".join(str(letter.raw[0]) for letter in letters):
        await database.transact(
            f"DELETE FROM redrive_messages WHERE id IN ({rows}) AND {SETTLED_BY_ALL}",
            f"UPDATE redrive_messages SET sender = {NO_SENDER}, route = NULL WHERE id IN ({rows})",
        )
