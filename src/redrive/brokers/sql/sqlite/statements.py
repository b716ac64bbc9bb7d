"""The frequent operations, each as one SQLite statement. A write inserts into a temporary view that has a trigger.

Python gives up the GIL at each statement and row, and can wait milliseconds to get it back from a busy handler.
A transaction of several statements would hold the file's write lock, and so every other process, through those waits.
"""

from redrive.brokers.shared.history import SUSPECT_AFTER
from redrive.brokers.sql.format import DEFERRED, SLOT_BY_KEY, SLOT_BY_POSITION, TOPIC_SPAN

EVICTED_ERROR = "redrive: evicted"

_LAST_ID = f"(SELECT id * {TOPIC_SPAN} + published FROM redrive_topics WHERE id = NEW.topic)"
_TOPIC_END = f"(NEW.topic + 1) * {TOPIC_SPAN}"
_COUNT_UNCLEAN = f"unclean = unclean + (coalesce(holder, {DEFERRED}) NOT IN ({DEFERRED}, NEW.member))"
# These are the fields of an entry of `LotChanges`.
_SLOT, _START, _KEY_LENGTH, _VALUE_LENGTH = (f"json_extract(entry.value, '$[{index}]')" for index in range(4))
_KEY = f"substr(NEW.data, {_START} + 1, {_KEY_LENGTH})"


def _listed(column: str) -> str:
    return f"queue = NEW.queue AND message IN (SELECT value FROM json_each(NEW.{column}))"


TRIGGERS = f"""
CREATE TEMP VIEW redrive_append (topic, sender, route, now, entries, records) AS SELECT 0, 0, 0, 0, 0, 0;
CREATE TEMP TRIGGER redrive_on_append INSTEAD OF INSERT ON redrive_append BEGIN
    INSERT INTO redrive_messages (id, lane, published_at, sender, route, due, record)
    SELECT {_LAST_ID} + key + 1, json_extract(value, '$[2]'), NEW.now, NEW.sender, NEW.route,
        CASE WHEN NEW.route = 'retry' THEN json_extract(value, '$[3]') END,
        substr(NEW.records, json_extract(value, '$[0]') + 1, json_extract(value, '$[1]'))
    FROM json_each(NEW.entries);
    INSERT INTO redrive_pending (queue, message, lane, size, due)
    SELECT r.queue, m.id, m.lane, length(m.record), CASE WHEN r.retry THEN coalesce(m.due, 0) END
    FROM redrive_routes r CROSS JOIN redrive_messages m
    WHERE r.topic = NEW.topic AND m.id > {_LAST_ID} AND m.id < {_TOPIC_END}
    AND (NOT r.retry OR m.sender IS NULL OR m.sender = r.queue);
    UPDATE redrive_queues SET backlog = backlog + (
        SELECT count(*) FROM redrive_pending
        WHERE queue = redrive_queues.id AND message > {_LAST_ID} AND message < {_TOPIC_END})
    WHERE id IN (SELECT queue FROM redrive_routes WHERE topic = NEW.topic);
    UPDATE redrive_topics SET published = published + json_array_length(NEW.entries) WHERE id = NEW.topic;
END;

CREATE TEMP VIEW redrive_save (queue, member, leased, deferred, annotated, settled, released, parked, unparked, data)
AS SELECT 0, 0, 0, 0, 0, 0, 0, 0, 0, 0;
CREATE TEMP TRIGGER redrive_on_save INSTEAD OF INSERT ON redrive_save BEGIN
    SELECT RAISE(ABORT, '{EVICTED_ERROR}') WHERE NOT EXISTS (SELECT 1 FROM redrive_members WHERE id = NEW.member);
    UPDATE redrive_pending SET {_COUNT_UNCLEAN}, holder = {DEFERRED} WHERE {_listed("deferred")};
    UPDATE redrive_pending SET {_COUNT_UNCLEAN}, holder = NEW.member WHERE {_listed("leased")};
    REPLACE INTO redrive_pending (queue, message, lane, size, due, holder, unclean, tries)
    SELECT p.queue, p.message, p.lane, p.size, p.due, p.holder,
        CASE WHEN json_extract(value, '$[2]') THEN {SUSPECT_AFTER}
            WHEN p.unclean < {SUSPECT_AFTER} THEN p.unclean ELSE 0 END,
        json_extract(value, '$[1]')
    FROM json_each(NEW.annotated) CROSS JOIN redrive_pending p
    WHERE p.queue = NEW.queue AND p.message = json_extract(value, '$[0]');
    DELETE FROM redrive_pending WHERE {_listed("settled")};
    UPDATE redrive_queues SET backlog = backlog - changes() WHERE id = NEW.queue;
    UPDATE redrive_pending SET holder = NULL WHERE {_listed("released")};
    INSERT OR IGNORE INTO redrive_parked (queue, slot, key, value)
    SELECT NEW.queue, {_SLOT}, {_KEY}, substr(NEW.data, {_START} + {_KEY_LENGTH} + 1, {_VALUE_LENGTH})
    FROM json_each(NEW.parked) entry;
    DELETE FROM redrive_parked WHERE rowid IN (
        SELECT p.rowid FROM json_each(NEW.unparked) entry CROSS JOIN redrive_parked p
        WHERE p.queue = NEW.queue AND p.slot = {_SLOT} AND p.key = {_KEY});
END;
"""


def _search(slot: str, lane: str) -> str:
    # A subquery's order carries over to the aggregate that reads it.
    return f"""SELECT
        (SELECT json_group_array(json_array(message, {slot}, {lane}, size)) FROM (
            SELECT message, lane, size FROM redrive_pending
            WHERE queue = :queue AND message > :cursor AND message < (:topic + 1) * {TOPIC_SPAN}
            AND :slots >> {slot} & 1 AND holder IS NOT :member ORDER BY message LIMIT :new_limit)),
        (SELECT id * {TOPIC_SPAN} + published FROM redrive_topics WHERE id = :topic),
        (SELECT json_group_object(CAST(value AS TEXT), json((
            SELECT json_group_array(json_array(message, {slot}, lane, size)) FROM (
                SELECT message, lane, size FROM redrive_pending INDEXED BY redrive_pending_parked
                WHERE queue = :queue AND lane = value AND holder = {DEFERRED} AND message <= :cursor
                ORDER BY message LIMIT :lane_limit)
        ))) FROM json_each(:lanes)),
        (SELECT json_group_array(json_array(message, {slot}, NULL, size)) FROM (
            SELECT message, lane, size FROM redrive_pending INDEXED BY redrive_pending_due
            WHERE queue = :queue AND due <= :now AND :slots >> {slot} & 1 AND holder IS NOT :member
            ORDER BY due LIMIT :retry_limit)),
        (SELECT min(due) FROM redrive_pending INDEXED BY redrive_pending_due
            WHERE queue = :queue AND due > :now) - :now"""


SEARCH_BY_KEY = _search(SLOT_BY_KEY, "lane")
SEARCH_BY_POSITION = _search(SLOT_BY_POSITION, "NULL")

LOAD = f"""SELECT json_group_array(m.id), CAST(group_concat(m.record, '') AS BLOB),
        json_group_object(CAST(m.id AS TEXT), json_array(p.unclean, json(p.tries)))
            FILTER (WHERE p.unclean >= {SUSPECT_AFTER} OR p.tries IS NOT NULL)
    FROM json_each(:messages) CROSS JOIN redrive_pending p CROSS JOIN redrive_messages m
    WHERE p.queue = :queue AND p.message = value AND p.holder = :member AND m.id = value"""
