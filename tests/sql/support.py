"""Drives the SQL broker through the port, with no engine."""

import asyncio
import sqlite3
import sys
import time
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import psycopg

from redrive.brokers.port import TransportSettings
from redrive.brokers.records import Failure, Record, Tries
from redrive.brokers.shared.broker import Broker
from redrive.brokers.sql.postgres.transport import PostgresTransport
from redrive.brokers.sql.sqlite.transport import SqliteTransport
from redrive.brokers.subscription import Subscription
from redrive.clock import Clock
from redrive.telemetry.health import Health

ORDERS = Subscription("orders", "billing")
TIMEOUT = 60


async def until(condition):
    async with asyncio.timeout(TIMEOUT):
        while not condition():
            await asyncio.sleep(0.01)


def failure(due_in=0.0, failed=1):
    now = time.time()
    return Failure("ValueError", "no", "KeyError", "trace", Tries(failed, (failed,)), now, due_in, now + due_in)


async def publish(broker, bodies, *, topic="orders", key=None):
    """Numbers are published as their digits. `key` is bytes, or a function of the number."""
    futures = {broker.publish(topic, Record(b"%d" % body, key(body) if callable(key) else key)) for body in bodies}
    await asyncio.gather(*futures)


def numbers(deliveries):
    return [int(delivery.body) for delivery in deliveries]


async def letters(broker, subscription=ORDERS):
    return [letter async for batch in broker.dead_letters(subscription) for letter in batch]


class Member:
    """A listener that fetches all the time, and keeps what it gets until a test takes it."""

    def __init__(self):
        self.shards = set()
        self.lots = {}
        self.received = []
        self.may_hand_over = asyncio.Event()
        self.may_hand_over.set()
        self.revoking = False

    async def start(self, broker, subscription):
        self.broker = broker
        self.feed = broker.feed(subscription)
        await self.feed.start(self)
        self.fetching = asyncio.create_task(self._fetch())
        return self

    def assigned(self, shards, lots):
        self.shards.update(shards)
        self.lots |= lots

    async def lost(self, shards, deliveries=()):
        await self.revoked(shards, lost=True)

    async def revoked(self, shards, *, lost=False):
        self.revoking = True
        await self.may_hand_over.wait()
        self.shards.difference_update(shards)
        self.received = [delivery for delivery in self.received if delivery.shard in self.shards]

    async def claim_slots(self):
        """Tries for its share now, and returns the slots that the database then has it holding."""
        [receiver] = [each.receiver for each in self.feed._memberships if each.receiver]
        held, _ = await receiver._member.rebalance()
        return held

    async def take(self, count):
        await until(lambda: len(self.received) >= count or self.fetching.done())
        assert not self.fetching.done(), self.fetching.exception()
        taken, self.received = self.received[:count], self.received[count:]
        return taken

    async def finish(self, count):
        """Settles messages as they come."""
        finished = []
        while len(finished) < count:
            taken = await self.take(min(max(len(self.received), 1), count - len(finished)))
            self.feed.settle(taken)
            finished += taken
        await self.feed.flush()
        return finished

    async def close(self, clean=True):
        self.fetching.cancel()
        await self.feed.close(clean=clean)

    async def _fetch(self):
        while True:
            batch = await self.feed.fetch(2000, 2**22)
            self.received += batch


class Database:
    """A broker's database, and all that a test opens on it."""

    def __init__(self, url):
        self.url = url
        self.health = Health(lambda event: None)
        self._brokers, self._members, self._processes = [], [], []

    async def open(self, *, declare=True, clock=None, **options):
        settings = TransportSettings(self.url, options, self.health, clock or Clock(), declare)
        broker = Broker(self.transport(settings), settings)
        self._brokers.append(broker)
        await broker.open()
        return broker

    async def join(self, subscription=ORDERS, **options):
        """Each member has a connection of its own, as another process would."""
        self._members.append(member := await Member().start(await self.open(**options), subscription))
        return member

    async def spawn(self, *arguments):
        script = Path(__file__).with_name("worker.py")
        process = await asyncio.create_subprocess_exec(sys.executable, script, self.url, *arguments)
        self._processes.append(process)
        return process

    def count(self, table):
        return self.sql(f"SELECT count(*) FROM {table}")[0][0]

    async def close(self):
        for process in self._processes:
            if process.returncode is None:
                process.kill()
            await process.wait()
        for member in self._members:
            await member.close()
        for broker in self._brokers:
            await broker.close()
        self.health.close()


class SqliteFile(Database):
    kind = "sqlite"
    transport = SqliteTransport

    def __init__(self, path):
        super().__init__(f"sqlite:///{path}")
        self.path = path

    def sql(self, statement):
        with closing(sqlite3.connect(self.path, isolation_level=None, timeout=TIMEOUT)) as connection:
            return connection.execute(statement).fetchall()

    def script(self, statements):
        with closing(sqlite3.connect(self.path, timeout=TIMEOUT)) as connection:
            connection.executescript(statements)

    @contextmanager
    def between_writes(self):
        """No other process holds the write lock while this is open."""
        with closing(sqlite3.connect(self.path, timeout=TIMEOUT)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield


class PostgresDatabase(Database):
    kind = "postgres"
    transport = PostgresTransport
    between_writes = nullcontext

    def __init__(self, url):
        super().__init__(url)
        self.admin_url = url

    def sql(self, statement):
        """It takes SQLite's names for the tables."""
        return self.script(statement.replace("redrive_", "redrive_broker."))

    def script(self, statements):
        with psycopg.connect(self.admin_url, autocommit=True) as connection:
            cursor = connection.execute(statements)
            return cursor.fetchall() if cursor.description else []
