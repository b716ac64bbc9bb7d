"""Looks up random records."""

import random
import sqlite3
from contextlib import closing
from tempfile import TemporaryDirectory

from benchmarks.harness.web import keep_asking, serving
from benchmarks.respondent_data.records import HASH, scattered

REQUESTS = {"case": "GET /cases/uprn/%d", "uac": f"GET /uacs/{HASH}"}
CASE = '{"addressLine1":"12 Example Street"}'.ljust(330)


async def redrive(job, meter):
    file = job["files"][job["size"]]
    added_before, _ = _outbox(file)
    with TemporaryDirectory() as folder:
        places = ["--broker", f"sqlite:///{folder}/broker.db", "--store", f"sqlite:///{file}"]
        await _load(["redrive", "run", "respondent-data", *places, "--http"], job, meter)
    added, unsent = _outbox(file)
    if job["path"] == "uac" and (unsent or added - added_before < meter.done):
        raise RuntimeError(f"{meter.done:,} answers left {added - added_before:,} events, {unsent:,} of them unsent.")


async def starlette(job, meter):
    await _load(["benchmarks.harness.bare", "/cases/uprn/{uprn}", CASE], job | {"path": "case", "size": 0}, meter)


def _outbox(file):
    with closing(sqlite3.connect(file)) as connection:
        counts = "SELECT (SELECT coalesce(max(seq), 0) FROM sqlite_sequence), count(*) FROM redrive_outbox"
        return connection.execute(counts).fetchone()


async def _load(command, job, meter):
    def look_up(ask):
        return ask(request % scattered(random.randint(1, count)), containing=b"12 Example Street")

    request, count = REQUESTS[job["path"]], job["sizes"][job["size"]]
    async with serving(command, look_up) as server:
        await keep_asking(server, look_up, job, meter)
