"""What a consumer holds is bounded, and a blocked partition leaves room for the others."""

import itertools
import zlib

import pytest

from redrive import Retry, Rule

FOREVER = Rule(KeyError, Retry(None, 60))


def key_in(partition, partitions):
    return next(key for key in map(str, itertools.count()) if zlib.crc32(key.encode()) % partitions == partition)


def look_ahead(kit):
    return kit.members[0].runtime.engines[0].look_ahead


@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize("bound", [{"max_messages": 200}, {"max_bytes": 200_000}], ids=["count", "bytes"])
def test_the_whole_stays_within_its_bound_and_bodies_stay_whole(start, partitions, bound):
    # A whole partition that waits stays in memory, where a single key would move to the parking lot.
    kit = start(FOREVER, partitions=partitions, order="partition", **bound)
    for number in range(1000):
        kit.publish("in", b"x" * 999, key=key_in(number % partitions, partitions))
    with kit.fail(KeyError):
        kit.run_for(10)
        assert 50 <= look_ahead(kit).count <= 200
        assert 50_000 <= look_ahead(kit).size <= 200_200
    kit.run_until_idle()
    assert [len(found.body) for found in kit.tries if found.outcome == "succeeded"] == [999] * 1000
    assert (look_ahead(kit).count, look_ahead(kit).size) == (0, 0)


@pytest.mark.parametrize("step", [1, 7, 12, 25, 1000])
@pytest.mark.parametrize("bound", [{"max_messages": 160}, {"max_bytes": 16_000}], ids=["count", "bytes"])
def test_blocked_partitions_never_starve_a_healthy_one(start, times, bound, step):
    kit = start(FOREVER, partitions=8, **bound)
    healthy = key_in(7, 8)
    kit.fail(KeyError, when=lambda found: found.key != healthy.encode())
    for partition, amount in itertools.product(range(7), (step, 300)):
        for _ in range(amount):
            kit.publish("in", b"x" * 99, key=key_in(partition, 8))
        kit.run_for(0.1)
    for _ in range(300):
        kit.publish("in", b"x" * 99, key=healthy)
    kit.run_for(1)
    assert len(times(kit, healthy)) == 300


def test_a_message_larger_than_the_bound_still_passes(start):
    kit = start(max_bytes=100, max_messages=1)
    for _ in range(3):
        kit.publish("in", b"x" * 1000)
    kit.run_until_idle()
    assert len(kit.tries) == 3


def test_a_blocked_key_holds_up_nothing_while_its_backlog_fits(start, times, log):
    kit = start(FOREVER, keys="a" * 5000 + "b")
    kit.fail(KeyError, key="a")
    kit.run_for(10)
    assert times(kit, "b") == [0]
    assert not log()


def test_a_partition_that_is_held_up_is_reported(start, times, log):
    kit = start(FOREVER, keys="a" * 200 + "b", max_messages=100, order="partition")
    kit.fail(KeyError, key="a", times=1)
    kit.run_for(10)
    assert times(kit, "b") == []
    (line,) = log()
    assert line.startswith("WARNING in[0] is held up") and "queued behind in[0]@0" in line
    assert not kit.members[0].runtime.not_ready()
    kit.run_for(100)
    assert times(kit, "b") == [60]
    assert log()[-1].startswith("WARNING The full look-ahead of in.app: over after")


def test_ready_keys_take_turns(start):
    kit = start(keys="aaabbbc", concurrency=1)
    kit.run_until_idle()
    assert b"".join(found.key for found in kit.tries) == b"abcabab"
