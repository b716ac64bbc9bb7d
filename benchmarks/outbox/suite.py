"""Firestore has no row: the rate of a stand-in would say nothing about it."""

from benchmarks.harness.plan import Suite
from benchmarks.harness.services import Operation, Subject, rows_for
from benchmarks.harness.stores import query
from benchmarks.outbox.work import stock

WORK = "benchmarks.outbox.work"
DRAIN = {"once": True, "warmup": 0, "seconds": 60}


def unsent(store):
    return query(store, "SELECT count(*) FROM redrive_outbox")


def marks(store):
    return query(store, "SELECT count(*) FROM redrive_inbox")


SUBJECT = Subject(
    "The outbox and the inbox",
    stock,
    [
        Operation("a transaction alone", f"{WORK}:alone", effect="ignores"),
        Operation("relay", f"{WORK}:relay", DRAIN, "removes", tally=lambda store: -unsent(store)),
        Operation("mark", f"{WORK}:mark", effect="writes", tally=marks),
        Operation("add one", f"{WORK}:add", {"events": 1}, "writes", tally=unsent),
        Operation("add a hundred", f"{WORK}:add", {"events": 100}, "writes", tally=unsent),
    ],
)

SUITE = Suite(rows_for(SUBJECT, 20_000, "sqlite", "postgres"), packages=["asyncpg"])
