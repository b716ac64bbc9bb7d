"""Missions in SQLite."""

import asyncio
import sqlite3
from collections.abc import AsyncGenerator

from redrive_services.common.sqlite import Sqlite
from redrive_services.missions.model import Mission, encode, parse_stored

MIGRATIONS = [
    [
        "CREATE TABLE missions (key TEXT PRIMARY KEY, active_responder TEXT, document BLOB NOT NULL)",
        "CREATE INDEX missions_active ON missions (active_responder) WHERE active_responder IS NOT NULL",
        "CREATE TABLE mission_notes (note TEXT PRIMARY KEY) WITHOUT ROWID",
    ]
]
_ADD_NOTE = "INSERT OR IGNORE INTO mission_notes VALUES (?)"


class SqliteMissions:
    """The `Store` of missions in SQLite."""

    def __init__(self, database: Sqlite) -> None:
        self._database = database

    async def get(self, key: str) -> Mission | None:
        rows = self._database.read("SELECT document FROM missions WHERE key = ?", key)
        return parse_stored(rows[0][0]) if rows else None

    async def put(self, mission: Mission, note: str | None = None) -> None:
        row = (mission.key, mission.responder_id if mission.is_active else None, encode(mission))

        def change(connection: sqlite3.Connection) -> None:
            connection.execute("INSERT OR REPLACE INTO missions VALUES (?, ?, ?)", row)
            if note:
                connection.execute(_ADD_NOTE, (note,))

        await self._database.write(change)

    async def add_note(self, note: str) -> None:
        await self._database.execute(_ADD_NOTE, note)

    async def has_note(self, note: str) -> bool:
        return bool(self._database.read("SELECT 1 FROM mission_notes WHERE note = ?", note))

    async def drop_note(self, note: str) -> None:
        await self._database.execute("DELETE FROM mission_notes WHERE note = ?", note)

    async def pages(self) -> AsyncGenerator[list[bytes]]:
        last = ""
        while rows := self._database.read(
            "SELECT key, document FROM missions WHERE key > ? ORDER BY key LIMIT 200", last
        ):
            yield [document for _, document in rows]
            last = rows[-1][0]
            await asyncio.sleep(0)  # Reads run on the event loop, so the consumers need a turn between pages.

    async def active_document(self, responder_id: str) -> bytes | None:
        rows = self._database.read("SELECT document FROM missions WHERE active_responder = ? LIMIT 1", responder_id)
        return rows[0][0] if rows else None

    async def clear(self) -> None:
        def change(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM missions")
            connection.execute("DELETE FROM mission_notes")

        await self._database.write(change)
