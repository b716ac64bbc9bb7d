"""Delayed messages in virtual time: a month's delay, faults on the way, and bounds on memory."""

from datetime import timedelta

import pytest

from redrive import App, ConfigError, Message
from redrive.brokers.port import Findings
from redrive.testing import Kit
from redrive.testing.memory.transport import MemoryTransport

DAY = 86_400
MONTH = 31 * DAY
RETRIES = "reminders.shop.retry"


def shop(**settings):
    app = App("shop")

    @app.consumer("reminders", **settings)
    async def remind(message: Message): ...

    return app


def times(kit):
    return {attempt.key.decode(): attempt.at for attempt in kit.tries}


def test_each_delay_ends_on_time_in_hops_of_at_most_a_day():
    delays = [MONTH, 9 * DAY + 0.3, 3600, 3599, 61.7, 1, 0.2]
    with Kit(shop(), members=2) as kit:
        for delay in delays:
            kit.publish("reminders", 1, key=str(delay), delay=timedelta(seconds=delay))
        kit.run_for(2.5 * DAY)
        kit.members[0].kill()
        kit.run_for(DAY)
        kit.restart()
        kit.run_until_idle(limit=2 * MONTH)
        assert len(kit.tries) == len(delays)
        assert all(0 <= at - float(delay) < 0.01 for delay, at in times(kit).items())
        copies = kit.published(RETRIES)
        assert max(copy.failure.delay for copy in copies) == DAY
        assert [sum(copy.key == key for copy in copies) for key in (b"3600", b"%d" % MONTH)] == [1, 31]


def test_many_long_delays_neither_fill_memory_nor_hold_up_a_short_one():
    with Kit(shop(max_messages=400)) as kit:
        for _ in range(3000):
            kit.publish("reminders", 1, key="long", delay=3 * DAY)
        kit.publish("reminders", 1, key="short", delay=7)
        kit.run_for(8)
        assert times(kit) == {"short": pytest.approx(7, abs=0.01)}
        assert len(kit.members[0].runtime.engines[0].feed._delayed) <= 400
        kit.run_until_idle()
        assert len(kit.tries) == 3001
        assert all(0 <= attempt.at - 3 * DAY < 1 for attempt in kit.tries[1:])


def test_a_message_that_cannot_be_stored_waits_in_memory_and_says_so():
    with Kit(shop()) as kit:
        kit.refuse_publishes(RETRIES)
        kit.publish("reminders", 1, key="late", delay=60)
        kit.publish("reminders", 1, key="now")
        kit.run_for(10)
        assert "cannot be stored" in kit.members[0].runtime.not_ready()[0]
        kit.run_until_idle()
        assert times(kit) == {"now": 0, "late": pytest.approx(60, abs=0.01)}
        assert not kit.members[0].runtime.not_ready()


def test_a_delay_works_without_the_ladder_where_that_may_not_be_made(monkeypatch):
    async def missing(*_, **__):
        return Findings(["It does not exist."])

    with Kit(shop()) as kit:
        kit.run_for(1)
        monkeypatch.setattr(MemoryTransport, "ensure", missing)
        kit.publish("reminders", 1, key="long", delay=DAY)
        kit.publish("reminders", 1, key="short", delay=5)
        kit.run_until_idle()
        assert times(kit) == pytest.approx({"long": DAY + 1, "short": 6}, abs=0.01)
        assert sum("apply --delays" in getattr(event, "text", "") for _, event in kit.events) == 1
        assert kit.server.topic(RETRIES).delays == [0]


def test_a_delayed_message_that_fails_has_its_whole_ladder_and_is_not_delayed_again():
    with Kit(shop()) as kit:
        kit.fail(ValueError())
        kit.publish("reminders", 1, key="now")
        kit.publish("reminders", 1, key="late", delay=DAY)
        kit.run_until_idle()
        undelayed, delayed = kit.dead_letters()
        assert delayed.failure.tries == undelayed.failure.tries


def test_a_consumer_that_sees_no_delay_gets_no_destination_for_one():
    with Kit(shop()) as kit:
        kit.publish("reminders", 1, key="now", delay=0)
        kit.run_until_idle()
        assert kit.server.topic(RETRIES).delays == [0]
        assert not kit.published(RETRIES)


@pytest.mark.parametrize("delay", [-1, "1h", float("nan"), 400 * DAY, True])
def test_a_delay_that_makes_no_sense_is_refused(delay):
    with pytest.raises(ConfigError, match="delay"):
        shop().publish_sync("reminders", 1, delay=delay)
