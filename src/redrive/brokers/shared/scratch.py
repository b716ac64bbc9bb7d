"""Temporary storage for what grows with the number of dead letters, so that memory does not."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator, MutableMapping, Set
from typing import TypeVar

import msgspec

_Value = TypeVar("_Value")


def scratch_database(owner: object, schema: str) -> sqlite3.Connection:
    """Returns a private database that lasts as long as `owner`.

    SQLite keeps it in memory up to 2 MB. The rest goes to a temporary file that has no name, so that it cannot
    outlive the process.
    """
    database = sqlite3.connect("", check_same_thread=False)
    weakref.finalize(owner, database.close)
    database.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return database


class ScratchMap(MutableMapping[str, _Value]):
    """A mapping of any size, in bounded memory. Its values are copies."""

    def __init__(self, value_type: type[_Value]) -> None:
        self._database = scratch_database(self, "CREATE TABLE pairs (key TEXT PRIMARY KEY, value) WITHOUT ROWID")
        self._decode = msgspec.msgpack.Decoder(value_type).decode

    def __getitem__(self, key: str) -> _Value:
        if row := self._database.execute("SELECT value FROM pairs WHERE key = ?", (key,)).fetchone():
            return self._decode(row[0])
        raise KeyError(key)

    def __setitem__(self, key: str, value: _Value) -> None:
        self._database.execute("INSERT OR REPLACE INTO pairs VALUES (?, ?)", (key, msgspec.msgpack.encode(value)))

    def __delitem__(self, key: str) -> None:
        if not self._database.execute("DELETE FROM pairs WHERE key = ?", (key,)).rowcount:
            raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        for (key,) in self._database.execute("SELECT key FROM pairs"):
            yield key

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM pairs").fetchone()[0])


class IdSet(Set[str]):
    """A set of ids of any size, in bounded memory."""

    def __init__(self, ids: Iterable[str] = ()) -> None:
        self._database = scratch_database(self, "CREATE TABLE ids (id TEXT PRIMARY KEY) WITHOUT ROWID")
        self._size = 0
        self.update(ids)

    def add(self, id: str) -> bool:
        """Adds an id, and returns whether it is new."""
        added = self._database.execute("INSERT OR IGNORE INTO ids VALUES (?)", (id,)).rowcount
        self._size += added
        return bool(added)

    def update(self, ids: Iterable[str]) -> None:
        """Adds these ids."""
        self._size += self._database.executemany("INSERT OR IGNORE INTO ids VALUES (?)", zip(ids)).rowcount

    def __contains__(self, id: object) -> bool:
        return bool(self._size and self._database.execute("SELECT 1 FROM ids WHERE id = ?", (id,)).fetchone())

    def __iter__(self) -> Iterator[str]:
        for (id,) in self._database.execute("SELECT id FROM ids"):
            yield id

    def __len__(self) -> int:
        return self._size
