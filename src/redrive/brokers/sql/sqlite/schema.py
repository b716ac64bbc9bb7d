"""The tables of a broker's file. docs/internals/sql.md describes them."""

import sqlite3
from pathlib import Path

from redrive.brokers.sql.format import CAN_PARK, DEFAULT_RETENTION, DEFERRED, check_format
from redrive.errors import ConfigError

VERSION = 2

# These are the tables of format 1. A new file starts with them, and is migrated like an old one.
_TABLES = {
    "redrive_broker": "(version INTEGER NOT NULL, retention REAL NOT NULL, probes INTEGER NOT NULL DEFAULT 0)",
    "redrive_topics": "(id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, published INTEGER NOT NULL DEFAULT 0)",
    "redrive_messages": """(
        id INTEGER PRIMARY KEY, lane INTEGER, published_at REAL NOT NULL,
        sender INTEGER, route TEXT, due REAL, record BLOB NOT NULL)""",
    "redrive_queues": """(
        id INTEGER PRIMARY KEY, topic INTEGER NOT NULL, group_name TEXT NOT NULL,
        backlog INTEGER NOT NULL DEFAULT 0, UNIQUE (topic, group_name))""",
    "redrive_routes": """(
        topic INTEGER NOT NULL, queue INTEGER NOT NULL, retry INTEGER NOT NULL,
        PRIMARY KEY (topic, queue)) WITHOUT ROWID""",
    "redrive_pending": """(
        queue INTEGER NOT NULL, message INTEGER NOT NULL, lane INTEGER, size INTEGER NOT NULL, due REAL,
        holder INTEGER, unclean INTEGER NOT NULL DEFAULT 0, tries TEXT,
        PRIMARY KEY (queue, message)) WITHOUT ROWID""",
    # An id is never used twice, so a holder that has gone cannot be mistaken for a new member.
    "redrive_members": """(
        id INTEGER PRIMARY KEY AUTOINCREMENT, queue INTEGER NOT NULL, presence TEXT NOT NULL,
        ordering TEXT NOT NULL, lease REAL NOT NULL, slots INTEGER NOT NULL DEFAULT 0)""",
}
_INDEXES = (
    # This index is of the deferred rows. Its name is part of the format.
    f"redrive_pending_parked ON redrive_pending (queue, lane, message) WHERE holder = {DEFERRED}",
    "redrive_pending_due ON redrive_pending (queue, due, message, holder) WHERE due IS NOT NULL",
)
# What brings a file to each later format from the one before.
_MIGRATIONS = {
    2: (
        """CREATE TABLE redrive_parked (
            queue INTEGER NOT NULL, slot INTEGER NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL,
            UNIQUE (queue, slot, key))""",
        # A process that opened the file at format 1 would run a parked key's new messages if it joined a group again.
        f"""CREATE TRIGGER redrive_on_join BEFORE INSERT ON redrive_members WHEN NEW.ordering NOT LIKE '%{CAN_PARK}'
        BEGIN SELECT RAISE(ABORT, 'a newer redrive has migrated it, so upgrade this process'); END""",
    ),
}
_TABLE_NAMES = {1: {*_TABLES}, 2: {*_TABLES, "redrive_parked"}}


def installed_version(connection: sqlite3.Connection, path: Path) -> int | None:
    """The file's format, if it has the tables. Raises if it has tables with their names that we cannot use."""
    if connection.execute("PRAGMA encoding").fetchone()[0] != "UTF-8":
        raise ConfigError(f"{path} is a UTF-16 database, and the SQLite broker needs UTF-8. Use another file.")
    names = {name.lower() for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    if not (found := names & _TABLE_NAMES[VERSION]):
        return None
    version = None
    if connection.execute("SELECT 1 FROM pragma_table_info('redrive_broker') WHERE name = 'version'").fetchall():
        version = connection.execute("SELECT max(version) FROM redrive_broker").fetchone()[0]
    return check_format(path, version, found, _TABLE_NAMES)


def bring_up_to_date(connection: sqlite3.Connection, path: Path) -> None:
    """Creates or migrates the tables. Call it inside a transaction."""
    if not (version := installed_version(connection, path)):
        _install_first_format(connection)
    for later in range((version or 1) + 1, VERSION + 1):
        for statement in _MIGRATIONS[later]:
            connection.execute(statement)
        connection.execute("UPDATE redrive_broker SET version = ?", (later,))


def _install_first_format(connection: sqlite3.Connection) -> None:
    for name, columns in _TABLES.items():
        connection.execute(f"CREATE TABLE {name} {columns}")
    for index in _INDEXES:
        connection.execute(f"CREATE INDEX {index}")
    connection.execute("INSERT INTO redrive_broker (version, retention) VALUES (1, ?)", (DEFAULT_RETENTION,))
