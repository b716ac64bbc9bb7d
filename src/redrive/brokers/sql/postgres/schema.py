"""The broker's tables, in a schema of their own. They match SQLite's, apart from those that the docs name."""

from redrive.brokers.sql.format import DEFAULT_RETENTION
from redrive.brokers.sql.postgres.functions import FUNCTIONS, SCHEMA

VERSION = 1

# Every message leaves two dead rows in the pending table, so it is vacuumed whatever its size, and at full speed.
_VACUUM_EAGERLY = """autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_delay = 0"""
# Free space lets a row that is updated often stay in its page, where old versions are removed without a vacuum.
_UPDATED_OFTEN = "fillfactor = 45"

TABLES = {
    "broker": "(version integer NOT NULL, retention float8 NOT NULL, probes bigint NOT NULL DEFAULT 0)",
    "topics": f"""(
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE,
        published bigint NOT NULL DEFAULT 0) WITH ({_UPDATED_OFTEN})""",
    "messages": f"""(
        id bigint PRIMARY KEY, lane bigint, published_at float8 NOT NULL,
        sender bigint, route text, due float8, record bytea NOT NULL) WITH ({_VACUUM_EAGERLY})""",
    "queues": """(
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, topic bigint NOT NULL, group_name text NOT NULL,
        backlog bigint NOT NULL DEFAULT 0, UNIQUE (topic, group_name))""",
    "routes": "(topic bigint, queue bigint, retry integer NOT NULL, PRIMARY KEY (topic, queue))",
    # The index of deferred rows goes by `is_deferred` and not by `holder`, so that a lease changes no index.
    "pending": f"""(
        queue bigint, message bigint, lane bigint, due float8, holder bigint, size integer NOT NULL,
        unclean integer NOT NULL DEFAULT 0, is_deferred boolean NOT NULL DEFAULT false, tries json,
        PRIMARY KEY (queue, message)) WITH ({_VACUUM_EAGERLY}, {_UPDATED_OFTEN})""",
    "members": f"""(
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, queue bigint NOT NULL, presence text NOT NULL,
        ordering text NOT NULL, lease float8 NOT NULL, slots bigint NOT NULL DEFAULT 0,
        last_write bigint NOT NULL DEFAULT 0) WITH ({_UPDATED_OFTEN})""",
    "parked": f"""(
        queue bigint, slot integer, key bytea, value bytea NOT NULL,
        PRIMARY KEY (queue, slot, key)) WITH ({_VACUUM_EAGERLY})""",
    # Publishers and consumers count in separate rows, so that they do not wait for one another's commits.
    "backlog_changes": f"""(
        queue bigint, writer bigint, change bigint NOT NULL, PRIMARY KEY (queue, writer)) WITH ({_UPDATED_OFTEN})""",
    "publishers": f"""(
        name text PRIMARY KEY, last_batch bigint NOT NULL, seen_at float8 NOT NULL) WITH ({_UPDATED_OFTEN})""",
    "presences": f"""(
        name text PRIMARY KEY, leased_log text UNIQUE, backend integer,
        expires_at timestamptz NOT NULL) WITH ({_UPDATED_OFTEN})""",
}

_CREATE_TABLES = "".join(f"CREATE TABLE {SCHEMA}.{name} {columns};" for name, columns in TABLES.items())

# It is one message to the server, and so one transaction. Of several processes that send it, only the first acts.
INSTALL = f"""SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(hashtext('{SCHEMA}'));
DO $install$ BEGIN
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = '{SCHEMA}') THEN RETURN; END IF;
    -- IF NOT EXISTS would need the right to create schemas, even where an administrator has made this one.
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{SCHEMA}') THEN CREATE SCHEMA {SCHEMA}; END IF;
    {_CREATE_TABLES}
    -- A crash or a failover empties this table. Every member then starts again, in case commits were lost.
    ALTER TABLE {SCHEMA}.presences SET UNLOGGED;
    -- Compression would run while a publisher holds its topic's lock.
    ALTER TABLE {SCHEMA}.messages ALTER record SET STORAGE EXTERNAL;
    CREATE INDEX pending_deferred ON {SCHEMA}.pending (queue, lane, message) WHERE is_deferred;
    CREATE INDEX pending_due ON {SCHEMA}.pending (queue, due, message) WHERE due IS NOT NULL;
    INSERT INTO {SCHEMA}.broker (version, retention) VALUES ({VERSION}, {DEFAULT_RETENTION});
    {FUNCTIONS}
END $install$"""
