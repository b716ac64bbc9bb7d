"""The tables of a broker's file. docs/sqlite.md describes them."""

import sqlite3
from pathlib import Path

from redrive.brokers.sql.format import DEFAULT_RETENTION, DEFERRED, VERSION, check_format
from redrive.errors import ConfigError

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


def is_installed(connection: sqlite3.Connection, path: Path) -> bool:
    """Whether the file has the tables. Raises if it has tables with their names that this release cannot use."""
    if connection.execute("PRAGMA encoding").fetchone()[0] != "UTF-8":
        raise ConfigError(f"{path} is a UTF-16 database, and the SQLite broker needs UTF-8. Use another file.")
    found = {name.lower() for (name,) in connection.execute("SELECT name FROM sqlite_master")} & _TABLES.keys()
    if not found:
        return False
    version = None
    if connection.execute("SELECT 1 FROM pragma_table_info('redrive_broker') WHERE name = 'version'").fetchall():
        version = connection.execute("SELECT max(version) FROM redrive_broker").fetchone()[0]
    check_format(path, version, found, _TABLES.keys())
    return True


def install(connection: sqlite3.Connection) -> None:
    """Creates the tables."""
    for name, columns in _TABLES.items():
        connection.execute(f"CREATE TABLE {name} {columns}")
    for index in _INDEXES:
        connection.execute(f"CREATE INDEX {index}")
    connection.execute("INSERT INTO redrive_broker (version, retention) VALUES (?, ?)", (VERSION, DEFAULT_RETENTION))
