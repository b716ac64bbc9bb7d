"""The store in a SQLite file."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import chain
from typing import TypeVar
from urllib.parse import quote
from zlib import crc32

from redrive.outbox import Outbox, Outgoing, store_errors
from redrive_services.common.batches import Batches
from redrive_services.common.sqlite import Sqlite, open_sqlite
from redrive_services.common.urls import SqliteFile
from redrive_services.respondent_data.domain.linking import Change, Found
from redrive_services.respondent_data.domain.model import Case, Uac
from redrive_services.respondent_data.stores import tables
from redrive_services.respondent_data.stores.base import Decide, Store

T = TypeVar("T")

# Among millions of rows, a look-up's time goes on the pages that it reads, and an index doubles them. So each row is
# found by its place: a case's UPRN or a UAC's checksum, and then a serial number. Cases that no look-up by address
# finds have negative places.
SERIAL_BITS = 19


def _at(table: str, number: str) -> str:
    return f"{table}.place BETWEEN {number} << {SERIAL_BITS} AND ({number} + 1 << {SERIAL_BITS}) - 1"


def _free_place(table: str, number: str) -> str:
    return f"coalesce((SELECT max(place) + 1 FROM {table} WHERE {_at(table, number)}), {number} << {SERIAL_BITS})"


def checksum(uac_hash: str) -> int:
    """Returns the number that decides a UAC's place in its table."""
    return crc32(uac_hash.encode())


_FOLLOW_CASE = "BEGIN UPDATE uacs SET case_place = new.place WHERE case_id = new.id; END"
_SCHEMA = [
    """CREATE TABLE cases (
        place INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, uprn INTEGER, event_time INTEGER,
        document TEXT NOT NULL)""",
    """CREATE TABLE uacs (
        place INTEGER PRIMARY KEY, hash TEXT NOT NULL UNIQUE, case_id TEXT, case_place INTEGER, event_time INTEGER,
        document TEXT NOT NULL)""",
    "CREATE INDEX uacs_by_case ON uacs (case_id)",
    f"CREATE TRIGGER case_arrived AFTER INSERT ON cases {_FOLLOW_CASE}",
    f"CREATE TRIGGER case_moved AFTER UPDATE ON cases WHEN new.place <> old.place {_FOLLOW_CASE}",
]

_CASE = tables.CASE.replace("$", "?")
_CASES_AT = f"SELECT document FROM cases WHERE {_at('cases', '?1')}"
_PUT_CASE = f"""INSERT INTO cases AS stored VALUES (
    iif(?2 IS NULL, min(coalesce((SELECT min(place) FROM cases), 0), 0) - 1, {_free_place("cases", "?2")}),
    ?1, ?2, ?3, ?4)
    ON CONFLICT (id) DO UPDATE SET place = iif(excluded.uprn IS stored.uprn, stored.place, excluded.place),
    uprn = excluded.uprn, {tables.UNLESS_STALE}"""

# The plus keeps the planner from using the index of hashes.
_UAC = f"""SELECT uacs.document, case_id, cases.document FROM uacs LEFT JOIN cases ON cases.place = case_place
    WHERE +hash = ?1 AND {_at("uacs", "?2")}"""
_CASE_PLACE = "(SELECT place FROM cases WHERE id = ?2)"
_PUT_UAC = f"""INSERT INTO uacs AS stored VALUES ({_free_place("uacs", "?5")}, ?1, ?2, {_CASE_PLACE}, ?3, ?4)
    ON CONFLICT (hash) DO UPDATE SET case_id = coalesce(excluded.case_id, stored.case_id),
    case_place = iif(excluded.case_id IS NULL, stored.case_place, excluded.case_place), {tables.UNLESS_STALE}"""
_RELINK = f"UPDATE uacs SET case_id = ?2, case_place = {_CASE_PLACE} WHERE hash = ?1"


@asynccontextmanager
async def opened(file: SqliteFile) -> AsyncIterator[Store]:
    """Opens the store and its outbox, and creates their tables if need be."""
    async with (
        open_sqlite(file.path, tables.OWNER, [_SCHEMA]) as database,
        Outbox(f"sqlite:///{quote(str(file.path))}") as outbox,
    ):
        yield SqliteStore(database, outbox)


class SqliteStore(Store):
    """The `Store` of cases and UACs in SQLite."""

    def __init__(self, database: Sqlite, outbox: Outbox) -> None:
        self._database, self.outbox = database, outbox
        self._announcements = Batches[Sequence[Outgoing], None](self._announce_all)

    async def case(self, id: str) -> Case | None:
        return next(iter(tables.cases_of(self._database.read(_CASE, id))), None)

    async def cases_at(self, uprn: str) -> Sequence[Case]:
        return tables.cases_of(self._database.read(_CASES_AT, int(uprn)))

    async def uac(self, uac_hash: str) -> tuple[Uac | None, Case | None]:
        return tables.uac_of(self._database.read(_UAC, uac_hash, checksum(uac_hash)))

    async def put_cases(self, cases: Sequence[tuple[Case, int | None]]) -> None:
        await self._upsert(_PUT_CASE, [tables.case_row(case, time) for case, time in cases])

    async def put_uacs(self, uacs: Sequence[tuple[Uac, int | None]]) -> None:
        await self._upsert(_PUT_UAC, [(*tables.uac_row(uac, time), checksum(uac.uac_hash)) for uac, time in uacs])

    async def announce(self, events: Sequence[Outgoing]) -> None:
        await self._announcements.submit(events)

    async def change(self, uprn: str, uac_hash: str | None, decide: Decide) -> Change:
        def transact(connection: sqlite3.Connection) -> Change:
            cases = tables.cases_of(connection.execute(_CASES_AT, (int(uprn),)).fetchall())
            uacs = connection.execute(_UAC, (uac_hash, checksum(uac_hash))).fetchall() if uac_hash else []
            change = decide(Found(cases, *tables.uac_of(uacs)))
            connection.executemany(_PUT_CASE, [tables.case_row(case, None) for case in change.new_cases])
            if change.relink:
                connection.execute(_RELINK, (uac_hash, change.case.id))
            self.outbox.add_all_sync(connection, change.events)
            return change

        return await self._write(transact)

    async def _upsert(self, statement: str, rows: list[Sequence[object]]) -> None:
        await self._write(lambda connection: connection.executemany(statement, rows).close())

    async def _announce_all(self, announcements: list[Sequence[Outgoing]]) -> None:
        await self._write(lambda connection: self.outbox.add_all_sync(connection, chain.from_iterable(announcements)))

    async def _write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with store_errors():
            return await self._database.write(work)
