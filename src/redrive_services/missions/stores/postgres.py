"""Missions in PostgreSQL."""

from collections.abc import AsyncGenerator
from typing import Any

import asyncpg

from redrive import Unavailable
from redrive_services.common.postgres import Postgres
from redrive_services.missions.model import Mission, encode, parse_stored

SCHEMA = [
    # Documents are text, since jsonb would reorder their fields.
    "CREATE TABLE IF NOT EXISTS missions (key TEXT PRIMARY KEY, active_responder TEXT, document TEXT NOT NULL)",
    "CREATE INDEX IF NOT EXISTS missions_active ON missions (active_responder) WHERE active_responder IS NOT NULL",
    "CREATE TABLE IF NOT EXISTS mission_notes (note TEXT PRIMARY KEY)",
]
_PUT = """
    WITH noted AS (INSERT INTO mission_notes SELECT $4::text WHERE $4 IS NOT NULL ON CONFLICT DO NOTHING)
    INSERT INTO missions VALUES ($1, $2, $3) ON CONFLICT (key) DO UPDATE SET active_responder = $2, document = $3"""


class PostgresMissions:
    """The `Store` of missions in PostgreSQL."""

    def __init__(self, database: Postgres) -> None:
        self._database = database

    async def get(self, key: str) -> Mission | None:
        found = await self._fetch("SELECT document FROM missions WHERE key = $1", key)
        return parse_stored(found[0][0]) if found else None

    async def put(self, mission: Mission, note: str | None = None) -> None:
        responder = mission.responder_id if mission.is_active else None
        await self._fetch(_PUT, mission.key, responder, encode(mission).decode(), note)

    async def add_note(self, note: str) -> None:
        await self._fetch("INSERT INTO mission_notes VALUES ($1) ON CONFLICT DO NOTHING", note)

    async def has_note(self, note: str) -> bool:
        return bool(await self._fetch("SELECT 1 FROM mission_notes WHERE note = $1", note))

    async def drop_note(self, note: str) -> None:
        await self._fetch("DELETE FROM mission_notes WHERE note = $1", note)

    async def pages(self) -> AsyncGenerator[list[bytes]]:
        last = ""
        while rows := await self._fetch(
            "SELECT key, document FROM missions WHERE key > $1 ORDER BY key LIMIT 200", last
        ):
            yield [document.encode() for _, document in rows]
            last = rows[-1][0]

    async def active_document(self, responder_id: str) -> bytes | None:
        if "\0" in responder_id:
            return None
        found = await self._fetch("SELECT document FROM missions WHERE active_responder = $1 LIMIT 1", responder_id)
        return found[0][0].encode() if found else None

    async def clear(self) -> None:
        await self._fetch("WITH notes AS (DELETE FROM mission_notes) DELETE FROM missions")

    async def _fetch(self, query: str, *values: object) -> list[Any]:
        try:
            return await self._database.fetch(query, *values)
        except asyncpg.PostgresError as error:
            # A withdrawn grant or a missing table is no message's fault either. The text may quote a row.
            raise Unavailable(f"PostgreSQL refused a statement: {type(error).__name__}") from None
