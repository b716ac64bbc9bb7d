"""The store in a SQLite file."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar
from urllib.parse import quote

from redrive.outbox import Outbox, Outgoing, store_errors
from redrive_services.common.sqlite import Sqlite, open_sqlite
from redrive_services.common.store_url import SqliteFile
from redrive_services.respondent_data.linking import Change, Found
from redrive_services.respondent_data.model import Case, Uac
from redrive_services.respondent_data.stores import tables
from redrive_services.respondent_data.stores.base import Decide, Store
from redrive_services.respondent_data.stores.batches import Batches

T = TypeVar("T")
CASE, UAC, RELINK, PUT_UAC = (it.replace("$", "?") for it in (tables.CASE, tables.UAC, tables.RELINK, tables.PUT_UAC))

# A row's place is its UPRN and then a serial number, so a look-up reads one page and needs no index.
# Cases that no look-up finds have negative places.
SERIAL_BITS = 19
_CASES = """CREATE TABLE cases (
    place INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, uprn INTEGER, event_time INTEGER, document TEXT NOT NULL)"""
_AT = "place BETWEEN {0} << {1} AND ({0} + 1 << {1}) - 1"
CASES_AT = f"SELECT document FROM cases WHERE {_AT.format('?1', SERIAL_BITS)}"
_FREE_PLACE = f"""CASE WHEN ?2 IS NULL THEN min(coalesce((SELECT min(place) FROM cases), 0), 0) - 1
    ELSE coalesce((SELECT max(place) + 1 FROM cases WHERE {_AT.format("?2", SERIAL_BITS)}), ?2 << {SERIAL_BITS}) END"""
PUT_CASE = f"""INSERT INTO cases AS stored VALUES ({_FREE_PLACE}, ?1, ?2, ?3, ?4)
    ON CONFLICT (id) DO UPDATE SET place = iif(excluded.uprn IS stored.uprn, stored.place, excluded.place),
    uprn = excluded.uprn, {tables.UNLESS_STALE}"""
# Enough for the upper pages of a few million cases.
_CACHE_KIB = 8192


@asynccontextmanager
async def opened(file: SqliteFile) -> AsyncIterator[Store]:
    async with (
        open_sqlite(file.path, tables.OWNER, [[_CASES, tables.UACS]]) as database,
        Outbox(f"sqlite:///{quote(str(file.path))}") as outbox,
    ):
        database.read(f"PRAGMA cache_size = -{_CACHE_KIB}")
        yield SqliteStore(database, outbox)


class SqliteStore(Store):
    def __init__(self, database: Sqlite, outbox: Outbox) -> None:
        self._database, self.outbox = database, outbox
        self._announcements = Batches(self._announce_all)

    async def case(self, id: str) -> Case | None:
        return next(iter(tables.cases_of(self._database.read(CASE, id))), None)

    async def cases_at(self, uprn: str) -> Sequence[Case]:
        return tables.cases_of(self._database.read(CASES_AT, int(uprn)))

    async def uac(self, uac_hash: str) -> tuple[Uac | None, Case | None]:
        return tables.uac_of(self._database.read(UAC, uac_hash))

    async def put_case(self, case: Case, time: int | None) -> None:
        await self._write(lambda connection: connection.execute(PUT_CASE, tables.case_row(case, time)).rowcount)

    async def put_uac(self, uac: Uac, time: int | None) -> None:
        await self._write(lambda connection: connection.execute(PUT_UAC, tables.uac_row(uac, time)).rowcount)

    async def announce(self, events: Sequence[Outgoing]) -> None:
        await self._announcements.write(events)

    async def _announce_all(self, announcements: list[Sequence[Outgoing]]) -> None:
        events = [event for announcement in announcements for event in announcement]
        await self._write(lambda connection: self.outbox.add_all_sync(connection, events))

    async def change(self, uprn: str, uac_hash: str | None, decide: Decide) -> Change:
        def transact(connection: sqlite3.Connection) -> Change:
            cases = tables.cases_of(connection.execute(CASES_AT, (int(uprn),)).fetchall())
            change = decide(Found(cases, *tables.uac_of(connection.execute(UAC, (uac_hash,)).fetchall())))
            connection.executemany(PUT_CASE, [tables.case_row(case, None) for case in change.new_cases])
            if change.relink:
                connection.execute(RELINK, (uac_hash, change.case.id))
            self.outbox.add_all_sync(connection, change.events)
            return change

        return await self._write(transact)

    async def _write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with store_errors():
            return await self._database.write(work)
