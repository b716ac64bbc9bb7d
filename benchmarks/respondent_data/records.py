"""Made-up cases and access codes. Their keys are scattered, as real ones are."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import msgspec

from redrive_services.common.store_url import SqliteFile
from redrive_services.respondent_data.model import Address, Case, Contact, Uac
from redrive_services.respondent_data.stores import open_store
from redrive_services.respondent_data.stores.sqlite import SERIAL_BITS, checksum

_SCATTER, _RANGE = 2_654_435_761, 2**32
ID, HASH = "%08x-0000-4000-8000-000000000000", "%08x" + "5" * 56


def scattered(number):
    return number * _SCATTER % _RANGE


def case(id, uprn):
    lines = ("12 Example Street", "Upper Example", "", "Exampleton", "ZZ9 9ZZ", "E", uprn, "HOUSEHOLD", None)
    return Case(
        *(id, "10000000010", "HH", "CENSUS", "34d7f3bb-91c9-45d0-bb2d-90afce4fc790", "2021-01-01T00:00:00.000Z"),
        created_date_time=datetime(2021, 1, 1, tzinfo=UTC),
        address=Address(*lines, "50.863849", "-1.229710", uprn, "HH", "U"),
        contact=Contact(),
    )


def stock(path, count):
    """Each case has one code. In SQL, since a million writes one by one would take minutes."""

    async def create():
        async with open_store(SqliteFile(path)):
            pass

    asyncio.run(create())
    documents = [msgspec.json.encode(it).decode() for it in (case(ID, "%d"), Uac(HASH, "true", "0120000007", ID, "H"))]
    numbers = f"""WITH RECURSIVE every(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM every WHERE n < {count}),
        mixed(n) AS (SELECT n * {_SCATTER} % {_RANGE} FROM every)"""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -400000")
        cases = f"INSERT INTO cases SELECT n << {SERIAL_BITS}, printf(?, n), n, 0, printf(?, n, n, n) FROM mixed"
        connection.execute(f"{numbers} {cases}", (ID, documents[0]))
        connection.create_function("checksum", 1, checksum)
        uacs = f"""INSERT INTO uacs SELECT (checksum(printf(?1, n)) << {SERIAL_BITS}) + n % {2**SERIAL_BITS},
            printf(?1, n), printf(?2, n), n << {SERIAL_BITS}, 0, printf(?3, n, n) FROM mixed"""
        connection.execute(f"{numbers} {uacs}", (HASH, ID, documents[1]))
        connection.execute("PRAGMA journal_mode = WAL")
