"""A server that restarts, a network that fails and a process that freezes lose nothing, and end by themselves."""

import asyncio
import signal
from collections import defaultdict
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from redrive import App, PublishTimedOut
from redrive.brokers.port import Log
from redrive.brokers.records import Record
from redrive.errors import BrokerUnreachable, Unroutable
from tests.sql.support import TIMEOUT, numbers, publish, until

AUDIT = Log("orders.billing", "audit", "orders")
WRITE_LOCKS = """SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE datname = current_database() AND locktype = 'transactionid'"""


class Network:
    """A proxy that can go silent, or drop the connection that carries the reply to a chosen request."""

    def __init__(self, url):
        self.target = urlsplit(url)
        self.up = asyncio.Event()
        self.up.set()
        self.drop_reply_to = self.doomed = None
        self.dropped = False
        self.writers = []

    async def serve(self, client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection(self.target.hostname, self.target.port)
        self.writers += [client_writer, server_writer]
        await asyncio.gather(
            self.copy(client_reader, server_writer, client_writer), self.copy(server_reader, client_writer)
        )

    async def copy(self, reader, writer, reply_writer=None):
        with suppress(OSError):
            while await self.up.wait() and (data := await reader.read(2**16)) and await self.up.wait():
                if self.drop_reply_to and self.drop_reply_to in data:
                    self.doomed, self.drop_reply_to = reply_writer, None
                elif writer is self.doomed and b"SELECT 1\0" in data:
                    self.dropped = True
                    break
                writer.write(data)
        await self.up.wait()
        writer.close()


@pytest.fixture
async def network(database):
    network = Network(database.url)
    server = await asyncio.start_server(network.serve, "127.0.0.1", 0)
    login = network.target.netloc.rpartition("@")[0]
    database.url = network.target._replace(netloc=f"{login}@127.0.0.1:{server.sockets[0].getsockname()[1]}").geturl()
    yield network
    network.up.set()
    await database.close()
    server.close()
    for writer in network.writers:
        writer.close()


@pytest.mark.parametrize("ending", ["stop", "kill"])
async def test_an_app_goes_on_in_order_after_the_server_restarts(server, ending):
    app, handled = App("billing"), defaultdict(dict)

    @app.consumer("orders")
    async def handle(number: int):
        await asyncio.sleep(0.005)
        handled[number % 10][number] = None

    async with app.running(server.url) as runtime, asyncio.timeout(TIMEOUT):
        await asyncio.gather(*(app.publish("orders", number, key=str(number % 10)) for number in range(1000)))
        await until(lambda: handled)
        await asyncio.to_thread(getattr(server, ending))
        waiting = asyncio.ensure_future(app.publish("orders", 1000, key="0"))
        await until(runtime.not_ready)
        await asyncio.to_thread(server.start)
        await waiting
        await runtime.until_idle()
        await until(lambda: not runtime.not_ready())
    assert {key: list(found) for key, found in handled.items()} == {
        key: list(range(key, 1001, 10)) for key in range(10)
    }


async def test_a_publish_whose_confirmation_is_lost_is_stored_once(database, network):
    broker = await database.open()
    await publish(broker, [1])
    network.drop_reply_to = b"222222"
    await publish(broker, [222222, 3])
    await publish(broker, [4])
    assert network.dropped
    assert database.count("redrive_messages") == 4


async def test_a_message_is_not_confirmed_by_a_repeated_commit_that_it_was_left_out_of(database, monkeypatch):
    admin, broker = await database.open(), await database.open(declare=False)
    await admin.publish("orders", Record(b"1"))
    append = broker.transport.database.append

    async def lose_the_reply(batches):
        monkeypatch.undo()
        await append(batches)
        await admin.publish("late", Record(b"2"))
        raise BrokerUnreachable("The reply was lost.")

    monkeypatch.setattr(broker.transport.database, "append", lose_the_reply)
    left_out, stored = broker.publish("late", Record(b"3")), broker.publish("orders", Record(b"4"))
    await stored
    assert database.count("redrive_messages") == 3
    with pytest.raises(Unroutable):
        await left_out


async def test_a_publish_gives_up_in_bounded_time(server, private_database):
    broker = await private_database.open(publish_timeout=0.3)
    await asyncio.to_thread(server.stop)
    with pytest.raises(PublishTimedOut, match=r"not confirmed.*cannot be reached"):
        await publish(broker, [1])


async def test_a_member_that_is_cut_off_stops_before_another_takes_over(database, network):
    await publish(await database.open(), range(10), key=lambda number: b"%d" % number)
    first = await database.join(lease=2)
    lease = await first.broker.transport.store.lease(AUDIT)
    stale = await first.take(10)
    network.up.clear()

    database.url = database.admin_url
    second = await database.join()
    await until(lambda: second.shards)
    assert not lease.held
    await until(lambda: not first.shards)
    assert (await second.broker.transport.store.lease(AUDIT)).held

    first.feed.settle(stale)
    network.up.set()
    assert numbers(await second.take(10)) == list(range(10))
    await until(lambda: first.shards)
    assert await first.feed.backlog() == 10


async def test_a_process_holds_no_lock_wherever_it_is_frozen(database, tmp_path):
    broker, journal = await database.open(), tmp_path / "journal"
    await publish(broker, range(20_000))
    process = await database.spawn(journal, "busy")
    for _ in range(15):
        size = journal.stat().st_size if journal.exists() else 0
        await until(lambda size=size: journal.exists() and journal.stat().st_size > size + 100)
        process.send_signal(signal.SIGSTOP)
        await until(lambda: not database.script(WRITE_LOCKS))
        process.send_signal(signal.SIGCONT)
