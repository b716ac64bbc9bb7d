"""The file's tables, and the values stored in them. docs/sqlite.md describes the format."""

import sqlite3
from pathlib import Path

from msgspec import Struct

from redrive.brokers.records import Failure, Origin
from redrive.errors import ConfigError

VERSION = 1
DEFAULT_RETENTION = 7 * 86400

# A message's id is its topic's id times this, plus its offset. That keeps each topic together and in order.
TOPIC_SPAN = 2**40

# A queue is shared out among processes in this many slots, which divide evenly by 2, 3, 4, 5 and 6.
SLOTS = 60
ALL_SLOTS = 2**SLOTS - 1

# The `holder` of a message that was passed over because its key had its share of the look-ahead.
PARKED = 0

# A message left unfinished by this many unclean ends must run alone.
SUSPECT_AT = 2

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
    f"redrive_pending_parked ON redrive_pending (queue, lane, message) WHERE holder = {PARKED}",
    "redrive_pending_due ON redrive_pending (queue, due, message, holder) WHERE due IS NOT NULL",
)


class Note(Struct, frozen=True):
    """Why a message was moved, and from where."""

    failure: Failure
    origin: Origin
    replayed: bool = False


class Stored(Struct, array_like=True, gc=False):
    """The `record` column, in MessagePack."""

    key: bytes | None
    body: bytes | None
    headers: tuple[tuple[str, bytes | None], ...]
    published_at: float
    note: Note | None = None


def is_installed(connection: sqlite3.Connection, path: Path) -> bool:
    """Raises if the file holds tables with our names that this release cannot use."""
    if connection.execute("PRAGMA encoding").fetchone()[0] != "UTF-8":
        raise ConfigError(f"{path} is a UTF-16 database, and the SQLite broker needs UTF-8. Use another file.")
    found = {name.lower() for (name,) in connection.execute("SELECT name FROM sqlite_master")} & _TABLES.keys()
    if not found:
        return False
    version = None
    if connection.execute("SELECT 1 FROM pragma_table_info('redrive_broker') WHERE name = 'version'").fetchall():
        version = connection.execute("SELECT max(version) FROM redrive_broker").fetchone()[0]
    if isinstance(version, int) and version > VERSION:
        raise ConfigError(
            f"{path} was written by a newer redrive (format {version}; this release reads {VERSION}). Upgrade redrive."
        )
    if version != VERSION or found != _TABLES.keys():
        raise ConfigError(
            f"{path} has tables with the broker's names ({', '.join(sorted(found))}) that are incomplete or are "
            "another program's. Use another file."
        )
    return True


def install(connection: sqlite3.Connection) -> None:
    for name, columns in _TABLES.items():
        connection.execute(f"CREATE TABLE {name} {columns}")
    for index in _INDEXES:
        connection.execute(f"CREATE INDEX {index}")
    connection.execute("INSERT INTO redrive_broker (version, retention) VALUES (?, ?)", (VERSION, DEFAULT_RETENTION))
