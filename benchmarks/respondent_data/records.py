"""Made-up cases and access codes, and stores that hold them."""

import time
from contextlib import closing
from datetime import UTC, datetime

import msgspec

from benchmarks.harness.stores import is_sqlite, numbers, query, settle, sqlite_connection
from benchmarks.harness.web import RANGE, SCATTER
from redrive_services.respondent_data.domain.model import Address, Case, Contact, Uac
from redrive_services.respondent_data.stores.sqlite import SERIAL_BITS, checksum

ID, HASH = "%(key)08x-0000-4000-8000-000000000000", "%(key)08x" + "5" * 56
_DRAIN_SECONDS = 3


def case(id, uprn):
    lines = ("12 Example Street", "Upper Example", "", "Exampleton", "ZZ9 9ZZ", "E", uprn, "HOUSEHOLD", None)
    return Case(
        *(id, "10000000010", "HH", "CENSUS", "34d7f3bb-91c9-45d0-bb2d-90afce4fc790", "2021-01-01T00:00:00.000Z"),
        created_date_time=datetime(2021, 1, 1, tzinfo=UTC),
        address=Address(*lines, "50.863849", "-1.229710", uprn, "HH", "U"),
        contact=Contact(),
    )


def uac(uac_hash, case_id):
    return Uac(uac_hash, "true", "0120000007", case_id, "H")


def stock(store, rows):
    """Each case has one code. In SQL, since a million writes one by one would take minutes."""
    in_hex = "printf('%08x', key)" if is_sqlite(store) else "lpad(to_hex(key), 8, '0')"

    def spelt(template):
        return "'" + template.replace("%(key)08x", f"' || {in_hex} || '").replace("%(key)d", "' || key || '") + "'"

    id, hash = spelt(ID), spelt(HASH)
    a_case, a_uac = (spelt(msgspec.json.encode(it).decode()) for it in (case(ID, "%(key)d"), uac(HASH, ID)))
    keys = f"{numbers(rows)}, keys(key) AS (SELECT n * {SCATTER} % {RANGE} FROM numbers)"
    if is_sqlite(store):
        place, uac_place = f"key << {SERIAL_BITS}", f"(checksum({hash}) << {SERIAL_BITS}) + key % {2**SERIAL_BITS}"
        with closing(sqlite_connection(store)) as connection:
            connection.create_function("checksum", 1, checksum)
            connection.executescript(
                f"""PRAGMA cache_size = -1500000; PRAGMA synchronous = OFF; DELETE FROM uacs; DELETE FROM cases;
                {keys} INSERT INTO cases SELECT {place}, {id}, key, 0, {a_case} FROM keys;
                {keys} INSERT INTO uacs SELECT {uac_place}, {hash}, {id}, {place}, 0, {a_uac} FROM keys"""
            )
    else:
        query(store, "TRUNCATE cases, uacs")
        query(store, f"{keys} INSERT INTO cases SELECT {id}, key, 0, {a_case} FROM keys")
        query(store, f"{keys} INSERT INTO uacs SELECT {hash}, {id}, 0, {a_uac} FROM keys")
    settle(store)


def events_sent(store):
    """All that were ever added to the outbox. The relay must have kept up with them."""
    deadline = time.monotonic() + _DRAIN_SECONDS
    while unsent := query(store, "SELECT count(*) FROM redrive_outbox"):
        if time.monotonic() > deadline:
            raise RuntimeError(f"{unsent:,} events were still unsent {_DRAIN_SECONDS} s after the last request.")
        time.sleep(0.02)
    if is_sqlite(store):
        return query(store, "SELECT seq FROM sqlite_sequence WHERE name = 'redrive_outbox'") or 0
    return query(store, "SELECT last_value FROM pg_sequences WHERE sequencename = 'redrive_outbox_id_seq'") or 0


def count(table, store):
    return query(store, f"SELECT count(*) FROM {table}")
