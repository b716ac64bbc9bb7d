"""A long lock and a full disk are reported, lose nothing, and end by themselves."""

import resource
import sqlite3
from contextlib import closing, contextmanager

import pytest

from redrive import BrokerUnreachable, PublishRefused, PublishTimedOut
from redrive.brokers.records import Record
from tests.sql.support import numbers, publish, until


@contextmanager
def locked(file):
    with closing(sqlite3.connect(file.path, timeout=60)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def full(file):
    """No file of this process can grow past the log's present end."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file.path.with_suffix(".db-wal").stat().st_size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(("trouble", "cause"), [(locked, "is locked"), (full, "free space")])
async def test_publishing_and_settling_wait_for_the_trouble_to_end(file, trouble, cause):
    broker, member = await file.open(), await file.join()
    await publish(broker, [1])
    first = await member.take(1)
    with trouble(file):
        member.feed.settle(first)
        confirmation = broker.publish("orders", Record(b"2"))
        await until(file.health.not_ready)
        assert cause in file.health.not_ready()[0]
        assert not confirmation.done()
    await confirmation
    assert numbers(await member.finish(1)) == [2]
    assert (await member.feed.backlog(), file.count("redrive_messages")) == (0, 2)
    await until(lambda: not file.health.not_ready())


@pytest.mark.parametrize(("trouble", "error"), [(locked, PublishTimedOut), (full, PublishRefused)])
async def test_a_publish_gives_up_in_bounded_time(file, trouble, error):
    broker = await file.open(publish_timeout=0.3)
    await publish(broker, [1])
    with trouble(file), pytest.raises(error, match="was not"):
        await publish(broker, [2])
    assert file.health.not_ready()
    await until(lambda: not file.health.not_ready())
    await publish(broker, [3])
    assert numbers(await (await file.join()).finish(2)) == [1, 3]


async def test_opening_a_locked_file_may_be_tried_again(file):
    await file.open()
    with locked(file), pytest.raises(BrokerUnreachable, match="is locked"):
        await file.open()
    await publish(await file.open(), [1])


async def test_a_publish_that_cannot_be_stored_fails_no_other_in_its_commit(file):
    broker = await file.open()
    good, bad = broker.publish("orders", Record(b"1")), broker.publish("not \udc80 Unicode", Record(b"2"))
    await good
    with pytest.raises(PublishRefused):
        await bad
