"""The queries behind a fetch. They change nothing, and run on the database's thread."""

import math
from sqlite3 import Connection
from typing import NamedTuple

import msgspec

from redrive.brokers.records import Tries
from redrive.brokers.sqlite.database import as_json
from redrive.brokers.sqlite.schema import PARKED, SLOTS, SUSPECT_AT, TOPIC_SPAN, Stored

# A pending message: its id, slot, lane (the hash of its key, where keys are kept in order) and size.
Row = tuple[int, int, int | None, int]

# The stride deals neighbouring messages to distant slots, and so to different members.
_BY_POSITION = f"(message % {SLOTS} * 37 % {SLOTS})"
_BY_KEY = f"coalesce(lane % {SLOTS}, {_BY_POSITION})"

_decode_rows = msgspec.json.Decoder(list[Row]).decode
_decode_lanes = msgspec.json.Decoder(dict[int, list[Row]]).decode
_decode_histories = msgspec.json.Decoder(dict[int, tuple[bool, Tries | None]]).decode
_decode_records = msgspec.msgpack.Decoder(list[Stored]).decode


class Search(NamedTuple):
    """Where to look for a member's next messages. A limit of zero leaves that place out."""

    slots: int
    # The last message of the source that was considered.
    cursor: int
    new_limit: int
    lanes: list[int]
    lane_limit: int
    retry_limit: int
    now: float


class Found(NamedTuple):
    new: list[Row]
    # The source's last message.
    end: int
    parked: dict[int, list[Row]]
    retries: list[Row]
    next_due: float


class Loaded(NamedTuple):
    ids: list[int]
    records: list[Stored]
    # Whether it is a suspect, and its tries, for the few messages that have either.
    histories: dict[int, tuple[bool, Tries | None]]


def unpack(count: int, records: bytes | None) -> list[Stored]:
    """Reads records that lie end to end, by putting MessagePack's array header before them."""
    return _decode_records(b"\xdd" + count.to_bytes(4) + (records or b""))


class Reader:
    def __init__(self, queue: int, topic: int, member: int, *, keyed: bool) -> None:
        self._names = {"queue": queue, "topic": topic, "member": member}
        slot, lane = (_BY_KEY, "lane") if keyed else (_BY_POSITION, "NULL")
        # A subquery's order carries over to the aggregate that reads it.
        self._search = f"""SELECT
            (SELECT json_group_array(json_array(message, {slot}, {lane}, size)) FROM (
                SELECT message, lane, size FROM redrive_pending
                WHERE queue = :queue AND message > :cursor AND message < (:topic + 1) * {TOPIC_SPAN}
                AND :slots >> {slot} & 1 AND holder IS NOT :member ORDER BY message LIMIT :new_limit)),
            (SELECT id * {TOPIC_SPAN} + published FROM redrive_topics WHERE id = :topic),
            (SELECT json_group_object(CAST(value AS TEXT), json((
                SELECT json_group_array(json_array(message, {slot}, lane, size)) FROM (
                    SELECT message, lane, size FROM redrive_pending INDEXED BY redrive_pending_parked
                    WHERE queue = :queue AND lane = value AND holder = {PARKED} AND message <= :cursor
                    ORDER BY message LIMIT :lane_limit)
            ))) FROM json_each(:lanes)),
            (SELECT json_group_array(json_array(message, {slot}, NULL, size)) FROM (
                SELECT message, lane, size FROM redrive_pending INDEXED BY redrive_pending_due
                WHERE queue = :queue AND due <= :now AND :slots >> {slot} & 1 AND holder IS NOT :member
                ORDER BY due LIMIT :retry_limit)),
            (SELECT min(due) FROM redrive_pending INDEXED BY redrive_pending_due WHERE queue = :queue AND due > :now)"""

    def search(self, connection: Connection, search: Search) -> Found:
        names = self._names | search._asdict() | {"lanes": as_json(search.lanes)}
        new, end, parked, retries, next_due = connection.execute(self._search, names).fetchone()
        return Found(_decode_rows(new), end, _decode_lanes(parked), _decode_rows(retries), next_due or math.inf)

    def load(self, connection: Connection, messages: list[int]) -> Loaded:
        """In the order given."""
        ids, records, histories = connection.execute(
            f"""SELECT json_group_array(m.id), CAST(group_concat(m.record, '') AS BLOB),
                json_group_object(CAST(m.id AS TEXT), json_array(
                    json(iif(p.unclean >= {SUSPECT_AT}, 'true', 'false')), json(p.tries)
                )) FILTER (WHERE p.unclean >= {SUSPECT_AT} OR p.tries IS NOT NULL)
            FROM json_each(:messages) CROSS JOIN redrive_pending p CROSS JOIN redrive_messages m
            WHERE p.queue = :queue AND p.message = value AND p.holder = :member AND m.id = value""",
            self._names | {"messages": as_json(messages)},
        ).fetchone()
        found = msgspec.json.decode(ids)
        return Loaded(found, unpack(len(found), records), _decode_histories(histories))


def backlog(connection: Connection, queue: int) -> int:
    return int(connection.execute("SELECT backlog FROM redrive_queues WHERE id = ?", (queue,)).fetchone()[0])
