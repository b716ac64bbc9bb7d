"""Advertisements in the original's PostgreSQL tables, whose times are local and have no zone."""

from datetime import datetime
from typing import Any

from redrive import Unavailable
from redrive.outbox import store_errors
from redrive_services.advertisements.model import Ad, Metadata, spell_time
from redrive_services.common.batches import Batches
from redrive_services.common.postgres import Postgres

SCHEMA = [
    """CREATE TABLE IF NOT EXISTS advertisements (
        id BIGINT PRIMARY KEY, createdat TIMESTAMP, modifiedat TIMESTAMP, mytitle VARCHAR(255), version BIGINT
    )""",
    "CREATE TABLE IF NOT EXISTS sequence (seq_name VARCHAR(50) PRIMARY KEY, seq_count DECIMAL(38))",
    "INSERT INTO sequence SELECT 'SEQ_GEN', 0 WHERE NOT EXISTS (SELECT FROM sequence WHERE seq_name = 'SEQ_GEN')",
    # Rows may have been restored without their counter.
    """UPDATE sequence SET seq_count = GREATEST(seq_count, (SELECT max(id) FROM advertisements))
       WHERE seq_name = 'SEQ_GEN'""",
]
_COLUMNS = "id, mytitle, createdat, modifiedat, coalesce(version, 0)"
# EclipseLink's counter is the highest id given out. Raising it here lets instances of the original run alongside.
_ADD = f"""
    WITH taken AS (
        UPDATE sequence SET seq_count = seq_count + cardinality($1::text[]) WHERE seq_name = 'SEQ_GEN'
        RETURNING seq_count - cardinality($1::text[]) AS before
    )
    INSERT INTO advertisements (id, mytitle, createdat, version)
    SELECT before + place, title, $2, 1 FROM taken, unnest($1::text[]) WITH ORDINALITY AS new (title, place)
    RETURNING {_COLUMNS}"""
# The rows to skip are counted in the index alone.
_PAGE = f"""
    SELECT {_COLUMNS} FROM advertisements WHERE id >= (SELECT id FROM advertisements ORDER BY id LIMIT 1 OFFSET $2)
    ORDER BY id LIMIT $1"""
_RETITLE = f"""
    UPDATE advertisements SET mytitle = $2, modifiedat = $3, version = coalesce(version, 0) + 1
    WHERE id = $1 AND coalesce(version, 0) = $4::bigint RETURNING {_COLUMNS}"""


def _ad(row: Any) -> Ad:
    id, title, created, modified, version = row
    return Ad(id, title, Metadata(created and spell_time(created), modified and spell_time(modified), version))


class PostgresAds:
    """The `Store` of advertisements in PostgreSQL."""

    def __init__(self, database: Postgres) -> None:
        self._fetch = database.fetch
        # The counter's row is locked until each commit, so ads that come together share one.
        self._additions = Batches[str, Ad](self._add_all)

    async def get(self, id: int) -> Ad | None:
        rows = await self._fetch(f"SELECT {_COLUMNS} FROM advertisements WHERE id = $1", id)
        return _ad(rows[0]) if rows else None

    async def by_id(self, skip: int, count: int) -> list[Ad]:
        rows = await self._fetch(_PAGE, count, skip)
        return list(map(_ad, rows))

    async def add(self, title: str) -> Ad:
        return await self._additions.submit(title)

    async def _add_all(self, titles: list[str]) -> list[Ad]:
        with store_errors():
            if not (rows := await self._fetch(_ADD, titles, datetime.now())):
                raise Unavailable("The table `sequence` has lost its row SEQ_GEN. Restart the service to restore it.")
        return sorted(map(_ad, rows), key=lambda ad: ad.id)

    async def retitle(self, id: int, title: str, version: int) -> Ad | None:
        rows = await self._fetch(_RETITLE, id, title, datetime.now(), version)
        return _ad(rows[0]) if rows else None

    async def delete(self, id: int) -> bool:
        return bool(await self._fetch("DELETE FROM advertisements WHERE id = $1 RETURNING id", id))

    async def delete_all(self) -> None:
        await self._fetch("DELETE FROM advertisements")
