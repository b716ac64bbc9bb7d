"""The loop that people write first, on the same file: take a message, handle it, delete its row and commit."""

import sqlite3

import msgspec

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import decode_order
from redrive.brokers.sql.format import StoredMessage


def consume(job: Job, meter: Meter) -> None:
    """As durable as the broker, and otherwise as cheap as can be: no leases, and it reads 1,000 rows at a time."""
    connection = sqlite3.connect(job["path"], isolation_level=None)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    unpack, decode = msgspec.msgpack.Decoder(StoredMessage).decode, decode_order
    while not meter.over:
        for queue, message, record in connection.execute(
            "SELECT queue, message, record FROM redrive_pending JOIN redrive_messages ON id = message "
            "ORDER BY queue, message LIMIT 1000"
        ).fetchall():
            decode(unpack(record).body or b"")
            connection.execute("DELETE FROM redrive_pending WHERE queue = ? AND message = ?", (queue, message))
            meter.tick()
    connection.close()
