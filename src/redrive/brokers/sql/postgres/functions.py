"""The frequent operations, as stored functions. They are part of the format.

Each call is one transaction with no round trip inside it, so a client that freezes holds no lock. Functions also keep
their query plans behind a pooler.
"""

from itertools import pairwise

from redrive.brokers.shared.history import SUSPECT_AFTER
from redrive.brokers.sql.format import DEFERRED, SLOT_BY_KEY, SLOT_BY_POSITION, TOPIC_SPAN
from redrive.brokers.sql.operations import as_json

# It is not "redrive", which would be the default schema of a role with that name.
SCHEMA = "redrive_broker"
NOW = "CAST(extract(epoch FROM statement_timestamp()) AS float8)"

# A queue goes from empty to millions of rows faster than statistics follow, so the planner is left only the indexes.
_SETTINGS = f"""LANGUAGE plpgsql SET search_path = {SCHEMA}, pg_temp SET lock_timeout = '5s' SET jit = off
    SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
    SET enable_sort = off"""

_SLOT = f"CASE WHEN keyed THEN {SLOT_BY_KEY} ELSE {SLOT_BY_POSITION} END"
_IS_OURS = f"slots >> CAST({_SLOT} AS integer) & 1 = 1 AND holder IS DISTINCT FROM member"
_COUNT_UNCLEAN = f"unclean = unclean + CAST(coalesce(holder, {DEFERRED}) NOT IN ({DEFERRED}, member) AS integer)"
_ADD_TO_BACKLOG = "ON CONFLICT (queue, writer) DO UPDATE SET change = backlog_changes.change + excluded.change"


def as_runs(ids: list[int]) -> str:
    """The ids, in their order, as runs of consecutive numbers. A run costs the server one look-up in an index."""
    gaps = [pair for pair in pairwise(ids) if pair[0] + 1 != pair[1]]
    firsts, lasts = ids[:1] + [after for _, after in gaps], [before for before, _ in gaps] + ids[-1:]
    return f"{as_json(firsts)};{as_json(lasts)}"


def _as_array(numbers: str) -> str:
    """SQL that reads a JSON list of numbers as an array, which is quicker than reading it as JSON."""
    return f"CAST(translate({numbers}, '[]', '{{}}') AS bigint[])"


def _in_runs(runs: str, rows: str, column: str) -> str:
    """Those `rows` whose `column` is in the runs, in the runs' order. OFFSET keeps the planner from merging the two."""
    firsts, lasts = (_as_array(f"split_part({runs}, ';', {part})") for part in (1, 2))
    return f"""unnest({firsts}, {lasts}) runs (low, high),
        LATERAL ({rows} {column} BETWEEN low AND high ORDER BY {column} OFFSET 0) listed"""


def _pending_in(runs: str, columns: str) -> str:
    return _in_runs(runs, f"SELECT {columns} FROM pending WHERE queue = queue_id AND", "message")


def _listed(runs: str) -> str:
    return f"ctid = ANY (ARRAY(SELECT place FROM {_pending_in(runs, 'ctid AS place')}))"


def _lot_records(entries: str) -> str:
    """The slot, key and value of each entry of a `LotChanges`."""
    slot, start, key_length, value_length = (f"(entry -> {index})::integer" for index in range(4))
    return f"""SELECT {slot} AS slot, substring(data FROM {start} + 1 FOR {key_length}) AS key,
        substring(data FROM {start} + {key_length} + 1 FOR {value_length}) AS value
        FROM jsonb_array_elements({entries}::jsonb) entry"""


def _as_pending(lane: str) -> str:
    return f"coalesce(json_agg(ARRAY[message, {_SLOT}, {lane}, size]), '[]')"


# `batches` lists [number, topic, sender, route, start in `records`, entries]. `sent_at` is by the sender's clock.
_APPEND = f"""CREATE FUNCTION {SCHEMA}.append(publisher text, sent_at float8, batches jsonb, records bytea)
RETURNS void {_SETTINGS} AS $$
DECLARE batch jsonb; committed bigint; topic_id bigint; last_id bigint; batch_start integer; stamp float8 := {NOW};
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN SET LOCAL synchronous_commit = on; END IF;
    -- A batch is sent again if its confirmation was lost. Its number says whether it was stored the first time.
    INSERT INTO publishers VALUES (publisher, 0, stamp) ON CONFLICT DO NOTHING;
    IF FOUND THEN DELETE FROM publishers WHERE seen_at < stamp - 3600; END IF;
    SELECT last_batch INTO committed FROM publishers WHERE name = publisher FOR UPDATE;
    UPDATE publishers SET last_batch = greatest(committed, (batches -> -1 -> 0)::bigint), seen_at = stamp
    WHERE name = publisher;
    -- Topics are locked in the order of their ids, so publishers cannot deadlock.
    FOR batch IN SELECT unnest(array_agg(value ORDER BY value -> 1, value -> 0)) FROM jsonb_array_elements(batches)
    LOOP
        CONTINUE WHEN (batch -> 0)::bigint <= committed;
        topic_id := batch -> 1;
        batch_start := batch -> 4;
        -- This lock lasts until the commit, so offsets become visible in order and no cursor can pass one unseen.
        UPDATE topics SET published = published + jsonb_array_length(batch -> 5) WHERE id = topic_id
        RETURNING id * {TOPIC_SPAN} + published - jsonb_array_length(batch -> 5) INTO STRICT last_id;
        WITH added AS (
            INSERT INTO messages (id, lane, published_at, sender, route, due, record)
            SELECT last_id + place, (entry ->> 2)::bigint, stamp, (batch ->> 2)::bigint, batch ->> 3,
                CASE WHEN (entry -> 3)::float8 > 0 THEN (entry -> 3)::float8 - sent_at + stamp END,
                substring(records FROM batch_start + (entry -> 0)::integer + 1 FOR (entry -> 1)::integer)
            FROM jsonb_array_elements(batch -> 5) WITH ORDINALITY entries (entry, place)
            RETURNING id, lane, length(record) AS size, sender, due
        ), queued AS (
            INSERT INTO pending (queue, message, lane, size, due)
            SELECT queue, id, lane, size, CASE WHEN retry = 1 THEN coalesce(due, 0) END FROM routes, added
            WHERE topic = topic_id AND (retry = 0 OR sender IS NULL OR sender = queue) RETURNING queue
        )
        INSERT INTO backlog_changes SELECT queue, topic_id, count(*) FROM queued GROUP BY queue {_ADD_TO_BACKLOG};
        PERFORM pg_notify('{SCHEMA}_' || queue, 'm') FROM routes WHERE topic = topic_id;
    END LOOP;
END $$;"""

# A subquery's order carries over to the aggregate that reads it. The lane is compared as a range, so that only the
# index of deferred rows gives the order asked for.
_SEARCH = f"""CREATE FUNCTION {SCHEMA}.search(
    member bigint, queue_id bigint, topic_id bigint, keyed boolean, slots bigint, after bigint, new_limit integer,
    lanes text, lane_limit integer, retry_limit integer,
    OUT fresh text, OUT last_id bigint, OUT deferred text, OUT retries text, OUT due_in float8)
STABLE {_SETTINGS} AS $$
DECLARE stamp float8 := {NOW};
BEGIN
    SELECT id * {TOPIC_SPAN} + published INTO last_id FROM topics WHERE id = topic_id;
    SELECT {_as_pending("CASE WHEN keyed THEN lane END")} INTO fresh FROM (
        SELECT message, lane, size FROM pending
        WHERE queue = queue_id AND message > after AND message <= last_id AND {_IS_OURS}
        ORDER BY message LIMIT new_limit) found;
    SELECT coalesce(json_object_agg(wanted, (SELECT {_as_pending("lane")} FROM (
        SELECT message, lane, size FROM pending
        WHERE queue = queue_id AND lane BETWEEN wanted AND wanted AND is_deferred AND message + 0 <= after
        ORDER BY lane, message LIMIT lane_limit) found)), '{{}}')
    INTO deferred FROM unnest({_as_array("lanes")}) wanted;
    SELECT {_as_pending("NULL")} INTO retries FROM (
        SELECT message, lane, size FROM pending WHERE queue = queue_id AND due <= stamp AND {_IS_OURS}
        ORDER BY due, message LIMIT retry_limit) found;
    SELECT due - stamp INTO due_in FROM pending WHERE queue = queue_id AND due > stamp ORDER BY due LIMIT 1;
END $$;"""

_LOAD = f"""CREATE FUNCTION {SCHEMA}.load(
    member bigint, queue_id bigint, wanted text, OUT ids text, OUT records bytea, OUT histories text)
STABLE {_SETTINGS} AS $$ BEGIN
    SELECT coalesce(json_agg(id), '[]'), string_agg(record, '') INTO ids, records
    FROM {_in_runs("wanted", "SELECT id, record FROM messages WHERE", "id")}
    WHERE EXISTS (SELECT FROM members WHERE members.id = member);
    SELECT coalesce(json_object_agg(message, json_build_array(unclean, tries)), '{{}}') INTO histories
    FROM {_pending_in("wanted", "message, unclean, tries")} WHERE unclean >= {SUSPECT_AFTER} OR tries IS NOT NULL;
END $$;"""

_SAVE = f"""CREATE FUNCTION {SCHEMA}.save(
    member bigint, queue_id bigint, number bigint, leased text, deferred text, settled text, released text,
    annotated text, put text, deleted text, data bytea)
RETURNS boolean {_SETTINGS} AS $$
DECLARE annotation json; removed bigint;
BEGIN
    -- An eviction waits for this lock. The number tells a write that is repeated, and one that follows a lost one.
    UPDATE members SET last_write = number WHERE id = member AND last_write = number - 1;
    IF NOT FOUND THEN RETURN EXISTS (SELECT FROM members WHERE id = member AND last_write >= number); END IF;
    UPDATE pending SET {_COUNT_UNCLEAN}, holder = {DEFERRED}, is_deferred = true WHERE {_listed("deferred")};
    UPDATE pending SET {_COUNT_UNCLEAN}, holder = member, is_deferred = false WHERE {_listed("leased")};
    FOR annotation IN SELECT json_array_elements(annotated::json) LOOP
        UPDATE pending SET tries = annotation -> 1, unclean = CASE
            WHEN (annotation ->> 2)::boolean THEN {SUSPECT_AFTER} WHEN unclean < {SUSPECT_AFTER} THEN unclean ELSE 0 END
        WHERE queue = queue_id AND message = (annotation ->> 0)::bigint;
    END LOOP;
    DELETE FROM pending WHERE {_listed("settled")};
    GET DIAGNOSTICS removed = ROW_COUNT;
    UPDATE pending SET holder = NULL WHERE {_listed("released")};
    IF removed > 0 THEN
        INSERT INTO backlog_changes VALUES (queue_id, -(member % 64), -removed) {_ADD_TO_BACKLOG};
    END IF;
    IF length(data) > 0 THEN
        -- A lot's confirmation promises as much as a publish's does.
        IF current_setting('synchronous_commit') = 'off' THEN SET LOCAL synchronous_commit = on; END IF;
        INSERT INTO parked SELECT queue_id, * FROM ({_lot_records("put")}) listed ON CONFLICT DO NOTHING;
        DELETE FROM parked WHERE ctid = ANY (ARRAY(SELECT place FROM ({_lot_records("deleted")}) listed, LATERAL (
            SELECT ctid AS place FROM parked WHERE queue = queue_id AND slot = listed.slot AND key = listed.key
            OFFSET 0) found));
    END IF;
    RETURN true;
END $$;"""

FUNCTIONS = "\n".join((_APPEND, _SEARCH, _LOAD, _SAVE))
