"""Advertisements in SQLite. Times are kept as the API spells them."""

from datetime import datetime
from typing import Any

from redrive_services.advertisements.model import Ad, Metadata, spell_time
from redrive_services.common.sqlite import Sqlite

MIGRATIONS = [
    [
        """CREATE TABLE advertisements (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            mytitle TEXT NOT NULL,
            createdat TEXT NOT NULL,
            modifiedat TEXT,
            version INTEGER NOT NULL
        )"""
    ]
]


def _ad(row: Any) -> Ad:
    return Ad(row[0], row[1], Metadata(*row[2:]))


def _now() -> str:
    return spell_time(datetime.now())


class SqliteAds:
    """The `Store` of advertisements in SQLite."""

    def __init__(self, database: Sqlite) -> None:
        self._database = database

    async def get(self, id: int) -> Ad | None:
        rows = self._database.read("SELECT * FROM advertisements WHERE id = ?", id)
        return _ad(rows[0]) if rows else None

    async def by_id(self, skip: int, count: int) -> list[Ad]:
        rows = self._database.read("SELECT * FROM advertisements ORDER BY id LIMIT ? OFFSET ?", count, skip)
        return list(map(_ad, rows))

    async def add(self, title: str) -> Ad:
        statement = "INSERT INTO advertisements (mytitle, createdat, version) VALUES (?, ?, 1) RETURNING *"
        return _ad((await self._database.execute(statement, title, _now()))[0])

    async def retitle(self, id: int, title: str, version: int) -> Ad | None:
        statement = """UPDATE advertisements SET mytitle = ?, modifiedat = ?, version = version + 1
                       WHERE id = ? AND version = ? RETURNING *"""
        rows = await self._database.execute(statement, title, _now(), id, version)
        return _ad(rows[0]) if rows else None

    async def delete(self, id: int) -> bool:
        return bool(await self._database.execute("DELETE FROM advertisements WHERE id = ? RETURNING id", id))

    async def delete_all(self) -> None:
        await self._database.execute("DELETE FROM advertisements")
