"""Consumes with Django's connections, has PostgreSQL drop them all once, and prints what happened as JSON."""

import asyncio
import json
import sys
import threading
import time

import asyncpg
import django
from django.conf import settings
from django.db import connection
from psycopg.conninfo import conninfo_to_dict

from redrive import App

THREADS = 32
OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'handler'"

database, broker, backlog = sys.argv[1], sys.argv[2], int(sys.argv[3])
options = conninfo_to_dict(database, application_name="handler")
name = options.pop("dbname")
persistent = {"ENGINE": "django.db.backends.postgresql", "NAME": name, "OPTIONS": options, "CONN_MAX_AGE": None}
settings.configure(DATABASES={"default": persistent})
django.setup()

app, handled, failures, all_connected = App("shop"), set(), [], threading.Barrier(THREADS)


@app.consumer("orders", concurrency=THREADS)
def handle(number: int):
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except django.db.Error:
        failures.append(number)
        raise
    if number < THREADS:
        all_connected.wait()
    handled.add(number)


async def work_through(numbers):
    await asyncio.gather(*(app.publish("orders", number) for number in numbers))
    while not handled.issuperset(numbers):
        await asyncio.sleep(0.01)


async def main():
    admin = await asyncpg.connect(database)
    async with app.running(broker):
        await work_through(range(THREADS))
        dropped = await admin.fetchval(f"SELECT count(pg_terminate_backend(pid, 30000)) {OTHERS}")
        began = time.monotonic()
        await work_through(range(THREADS, THREADS + backlog))
        print(json.dumps({"dropped": dropped, "failures": len(failures), "seconds": time.monotonic() - began}))
    await admin.close()


asyncio.run(main())
