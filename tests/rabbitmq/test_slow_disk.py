"""While a quorum queue's disk is slow, a channel keeps acknowledgements back, and drops them if it closes."""

import asyncio
from contextlib import aclosing

import pytest

from redrive.brokers.records import Record
from redrive.rabbitmq import Queue
from tests.rabbitmq.support import Listener, until

pytestmark = pytest.mark.xdist_group("own-rabbitmq")

# A channel sends a queue 32 commands before it waits for the first to be written.
COUNT = 100
# This server's own consumer time-out is 1 s, and messages are held here for longer.
LONG_TIMEOUT = {"x-consumer-timeout": 1_800_000}


def stall_disk(server):
    """Stops the write-ahead log of all quorum queues for a second."""
    server.ctl("eval", "sys:suspend(ra_log_wal), timer:apply_after(1000, sys, resume, [ra_log_wal]).")


async def publish_numbers(broker, queue):
    await asyncio.gather(*(broker.publish(Queue(queue), Record(b"%d" % n, b"%d" % n)) for n in range(COUNT)))


async def fetch_at_least(broker, app, count):
    feed, held = broker.feed(app.subscription), []
    await feed.start(Listener())
    while len(held) < count:
        held += await feed.fetch(count, 2**20)
    return feed, held


@pytest.mark.parametrize(
    ("declare", "order", "end"),
    [(True, "key", "stop"), (True, None, "stop"), (False, "key", "stop"), (True, "key", "flush and cut")],
    ids=["single active consumer", "competing consumers", "someone else's queue", "a cut after a flush"],
)
async def test_settled_messages_do_not_come_back(own_server, own, declare, order, end):
    if not declare:
        own.declare(own.name, x_queue_type="quorum", **LONG_TIMEOUT)
    app = own.app(Queue(own.name, declare=declare), order=order)
    async with own.broker() as broker:
        await broker.apply([app.subscription])
        await publish_numbers(broker, own.name)
        feed, held = await fetch_at_least(broker, app, COUNT)
        stall_disk(own_server)
        # Behind an unsettled message, each needs an acknowledgement of its own.
        feed.settle(held[1:])
        if end == "flush and cut":
            await feed.flush()
            broker.transport._connection.require().socket.abort()
        await feed.close(clean=end == "stop")
    # All that was unacknowledged goes back at once.
    assert await until(lambda: own.count(own.name)) == 1


async def test_a_standby_of_someone_elses_queue_goes_on_in_order(own_server, own):
    own.declare(own.name, x_queue_type="quorum", x_single_active_consumer=True, **LONG_TIMEOUT)
    app, prefetch, received = own.app(Queue(own.name, declare=False)), 40, []
    async with own.broker(prefetch=prefetch) as broker:
        await broker.apply([app.subscription])
        await publish_numbers(broker, own.name)
        feed, held = await fetch_at_least(broker, app, prefetch)
        with own.channel() as standby:
            standby.basic_consume(own.name, lambda *delivery: received.append(int(delivery[-1])))
            stall_disk(own_server)
            feed.settle(held[1:])
            await feed.close(clean=True)
            await until(lambda: standby.connection.process_data_events() or COUNT - 1 in received)
    assert received == [0, *range(prefetch, COUNT)]


async def test_deleted_letters_do_not_come_back(own_server, own):
    errors = f"{own.name}.errors"
    app = own.app(error=Queue(errors, arguments=LONG_TIMEOUT))
    async with own.broker() as broker:
        await broker.apply([app.subscription])
        await publish_numbers(broker, errors)
        async with aclosing(broker.transport.scan(app.subscription, None)) as batches:
            letters = await anext(batches)
            assert len(letters) == COUNT
            stall_disk(own_server)
            await broker.transport.delete(app.subscription, letters[1:])
            await broker.transport.delete(app.subscription, letters[:1])
        # This is written behind whatever the scan's end has returned.
        await broker.publish(Queue(errors), Record(b"last"))
    assert [letter.body for letter in await own.letters(app)] == [b"last"]


async def test_a_flush_of_a_few_acknowledgements_does_not_wait_for_the_disk(own_server, own):
    """After a crash there is a flush for each suspect, and there may be thousands."""
    app = own.app(Queue(own.name))
    async with own.broker() as broker:
        await broker.apply([app.subscription])
        await publish_numbers(broker, own.name)
        feed, held = await fetch_at_least(broker, app, COUNT)
        own_server.ctl("eval", "sys:suspend(ra_log_wal).")
        try:
            feed.settle(held[:1])
            await asyncio.wait_for(feed.flush(), 20)
        finally:
            own_server.ctl("eval", "sys:resume(ra_log_wal).")
            await feed.close(clean=True)
