"""RabbitMQ sorts by priority only what it has not yet delivered."""

import asyncio

import pytest

from redrive.rabbitmq import Queue
from tests.rabbitmq.support import bodies, fill, until

# RabbitMQ compares these before it comes to the priority.
OWNERS = {"x_message_ttl": 600_000, "x_dead_letter_exchange": "amq.direct", "x_dead_letter_routing_key": "7"}


@pytest.mark.parametrize("owners", [None, {}, OWNERS], ids=["ours", "theirs", "theirs with other arguments"])
async def test_an_urgent_message_passes_the_backlog_of_a_priority_queue(other, owners):
    published = asyncio.Event()
    queue = Queue(other.name, type="classic", arguments={"x-max-priority": 10})
    if owners is not None:
        other.declare(other.name, x_max_priority=10, **owners)
        queue = Queue(other.name, declare=False)
    app = other.app(queue, lambda _: published.wait(), concurrency=1)
    async with app.running(other.url) as runtime:
        await fill(app, queue, 300, keys=300)
        await until(lambda: app.seen)
        other.publish("", other.name, b"urgent", priority=9)
        published.set()
        await runtime.until_idle()
    assert len(app.seen) == 301
    assert bodies(app).index(b"urgent") <= 20


@pytest.mark.parametrize("kind", ["classic", "quorum"])
async def test_someone_elses_plain_queue_keeps_the_long_look_ahead(other, kind):
    other.declare(other.name, x_queue_type=kind, **OWNERS)
    queue, go = Queue(other.name, declare=False), asyncio.Event()
    app = other.app(queue, lambda _: go.wait(), concurrency=1)
    async with app.running(other.url):
        await fill(app, queue, 300)
        await until(lambda: other.count(other.name) == 0)
        go.set()
