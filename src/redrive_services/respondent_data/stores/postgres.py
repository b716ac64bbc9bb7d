"""The store in PostgreSQL."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import chain
from operator import itemgetter
from typing import Any

from redrive.outbox import Outbox, Outgoing, store_errors
from redrive_services.common.batches import Batches
from redrive_services.common.postgres import Postgres, open_postgres
from redrive_services.common.urls import PostgresUrl
from redrive_services.respondent_data.domain.linking import Change, Found
from redrive_services.respondent_data.domain.model import Case, Uac
from redrive_services.respondent_data.stores import tables
from redrive_services.respondent_data.stores.base import Decide, Store

_SCHEMA = [
    "CREATE TABLE IF NOT EXISTS cases (id TEXT PRIMARY KEY, uprn BIGINT, event_time BIGINT, document TEXT NOT NULL)",
    "CREATE INDEX IF NOT EXISTS cases_by_uprn ON cases (uprn)",
    "CREATE TABLE IF NOT EXISTS uacs (hash TEXT PRIMARY KEY, case_id TEXT, event_time BIGINT, document TEXT NOT NULL)",
]
_CASES_AT = "SELECT document FROM cases WHERE uprn = $1"
PUT_CASE = f"""INSERT INTO cases AS stored (id, uprn, event_time, document) VALUES ($1, $2, $3, $4)
    ON CONFLICT (id) DO UPDATE SET uprn = excluded.uprn, {tables.UNLESS_STALE}"""
_UAC = """SELECT uacs.document, case_id, cases.document FROM uacs LEFT JOIN cases ON cases.id = case_id
    WHERE hash = $1"""
_PUT_UAC = f"""INSERT INTO uacs AS stored (hash, case_id, event_time, document) VALUES ($1, $2, $3, $4)
    ON CONFLICT (hash) DO UPDATE SET case_id = coalesce(excluded.case_id, stored.case_id), {tables.UNLESS_STALE}"""
_RELINK = "UPDATE uacs SET case_id = $2 WHERE hash = $1"


@asynccontextmanager
async def opened(server: PostgresUrl) -> AsyncIterator[Store]:
    """Opens the store and its outbox, and creates their tables if need be."""
    async with open_postgres(server.url, tables.OWNER, _SCHEMA, version=1) as database, Outbox(server.url) as outbox:
        yield PostgresStore(database, outbox)


class PostgresStore(Store):
    """The `Store` of cases and UACs in PostgreSQL."""

    def __init__(self, database: Postgres, outbox: Outbox) -> None:
        self._database, self.outbox = database, outbox
        self._announcements = Batches[Sequence[Outgoing], None](self._announce_all)

    async def case(self, id: str) -> Case | None:
        return next(iter(tables.cases_of(await self._fetch(tables.CASE, id))), None)

    async def cases_at(self, uprn: str) -> Sequence[Case]:
        return tables.cases_of(await self._fetch(_CASES_AT, int(uprn)))

    async def uac(self, uac_hash: str) -> tuple[Uac | None, Case | None]:
        return tables.uac_of(await self._fetch(_UAC, uac_hash))

    async def put_cases(self, cases: Sequence[tuple[Case, int | None]]) -> None:
        await self._upsert(PUT_CASE, [tables.case_row(case, time) for case, time in cases])

    async def put_uacs(self, uacs: Sequence[tuple[Uac, int | None]]) -> None:
        await self._upsert(_PUT_UAC, [tables.uac_row(uac, time) for uac, time in uacs])

    async def announce(self, events: Sequence[Outgoing]) -> None:
        await self._announcements.submit(events)

    async def change(self, uprn: str, uac_hash: str | None, decide: Decide) -> Change:
        with store_errors():
            async with self._database.transaction() as connection:
                await connection.execute("SELECT pg_advisory_xact_lock(hashtext('uprn'), hashtext($1))", uprn)
                uacs = []
                if uac_hash:
                    await connection.execute("SELECT FROM uacs WHERE hash = $1 FOR UPDATE", uac_hash)
                    uacs = await connection.fetch(_UAC, uac_hash)
                cases = tables.cases_of(await connection.fetch(_CASES_AT, int(uprn)))
                change = decide(Found(cases, *tables.uac_of(uacs)))
                for case in change.new_cases:
                    await connection.execute(PUT_CASE, *tables.case_row(case, None))
                if change.relink:
                    await connection.execute(_RELINK, uac_hash, change.case.id)
                await self.outbox.add_all(connection, change.events)
                return change

    async def _fetch(self, query: str, value: object) -> list[Any]:
        with store_errors():
            return await self._database.fetch(query, value)

    async def _upsert(self, statement: str, rows: list[tables.Row]) -> None:
        with store_errors():
            async with self._database.connection() as connection:
                # Processes that lock rows in one order cannot deadlock.
                await connection.executemany(statement, sorted(rows, key=itemgetter(0)))

    async def _announce_all(self, announcements: list[Sequence[Outgoing]]) -> None:
        with store_errors():
            async with self._database.transaction() as connection:
                await self.outbox.add_all(connection, chain.from_iterable(announcements))
