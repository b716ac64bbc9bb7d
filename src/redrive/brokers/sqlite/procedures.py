"""The two frequent writes, each as one statement: an insert into a temporary view, which a trigger carries out.

Python gives up the GIL at each statement and row, and can wait milliseconds to get it back from a busy handler.
A transaction of several statements would hold the file's write lock, and so every other process, through those waits.
For the same reason lists travel to and from SQLite as one JSON value.
"""

from redrive.brokers.sqlite.schema import PARKED, SUSPECT_AT, TOPIC_SPAN

FENCED = "redrive: lease lost"


def enqueue(condition: str) -> str:
    """Makes messages `m` pending along routes `r`. A retry goes only to the queue that sent it."""
    return f"""
        INSERT INTO redrive_pending (queue, message, lane, size, due)
        SELECT r.queue, m.id, m.lane, length(m.record), CASE WHEN r.retry THEN coalesce(m.due, 0) END
        FROM redrive_routes r CROSS JOIN redrive_messages m
        WHERE {condition} AND (NOT r.retry OR m.sender IS NULL OR m.sender = r.queue)"""


_LAST_ID = f"(SELECT id * {TOPIC_SPAN} + published FROM redrive_topics WHERE id = NEW.topic)"
_TOPIC_END = f"(NEW.topic + 1) * {TOPIC_SPAN}"

# Whoever ends cleanly lets go of what it holds, so finding another member's mark is the evidence of a crash.
_COUNT_UNCLEAN = f"unclean = unclean + (coalesce(holder, {PARKED}) NOT IN ({PARKED}, NEW.member))"


def _listed(column: str) -> str:
    return f"queue = NEW.queue AND message IN (SELECT value FROM json_each(NEW.{column}))"


PROCEDURES = f"""
-- `entries` lists [start, length, lane, due] for each of the records that lie end to end in `records`.
CREATE TEMP VIEW redrive_append (topic, sender, route, now, entries, records) AS SELECT 0, 0, 0, 0, 0, 0;
CREATE TEMP TRIGGER redrive_on_append INSTEAD OF INSERT ON redrive_append BEGIN
    INSERT INTO redrive_messages (id, lane, published_at, sender, route, due, record)
    SELECT {_LAST_ID} + key + 1, json_extract(value, '$[2]'), NEW.now, NEW.sender, NEW.route,
        CASE WHEN NEW.route = 'retry' THEN json_extract(value, '$[3]') END,
        substr(NEW.records, json_extract(value, '$[0]') + 1, json_extract(value, '$[1]'))
    FROM json_each(NEW.entries);
    {enqueue(f"r.topic = NEW.topic AND m.id > {_LAST_ID} AND m.id < {_TOPIC_END}")};
    UPDATE redrive_queues SET backlog = backlog + (
        SELECT count(*) FROM redrive_pending
        WHERE queue = redrive_queues.id AND message > {_LAST_ID} AND message < {_TOPIC_END})
    WHERE id IN (SELECT queue FROM redrive_routes WHERE topic = NEW.topic);
    UPDATE redrive_topics SET published = published + json_array_length(NEW.entries) WHERE id = NEW.topic;
END;

-- `remembered` lists [message, tries, suspect]. The other lists are of messages.
CREATE TEMP VIEW redrive_record (queue, member, leased, parked, remembered, settled, released)
AS SELECT 0, 0, 0, 0, 0, 0, 0;
CREATE TEMP TRIGGER redrive_on_record INSTEAD OF INSERT ON redrive_record BEGIN
    SELECT RAISE(ABORT, '{FENCED}') WHERE NOT EXISTS (SELECT 1 FROM redrive_members WHERE id = NEW.member);
    UPDATE redrive_pending SET {_COUNT_UNCLEAN}, holder = {PARKED} WHERE {_listed("parked")};
    UPDATE redrive_pending SET {_COUNT_UNCLEAN}, holder = NEW.member WHERE {_listed("leased")};
    REPLACE INTO redrive_pending (queue, message, lane, size, due, holder, unclean, tries)
    SELECT p.queue, p.message, p.lane, p.size, p.due, p.holder,
        CASE WHEN json_extract(value, '$[2]') THEN {SUSPECT_AT} WHEN p.unclean < {SUSPECT_AT} THEN p.unclean ELSE 0 END,
        json_extract(value, '$[1]')
    FROM json_each(NEW.remembered) CROSS JOIN redrive_pending p
    WHERE p.queue = NEW.queue AND p.message = json_extract(value, '$[0]');
    DELETE FROM redrive_pending WHERE {_listed("settled")};
    UPDATE redrive_queues SET backlog = backlog - changes() WHERE id = NEW.queue;
    UPDATE redrive_pending SET holder = NULL WHERE {_listed("released")};
END;
"""
