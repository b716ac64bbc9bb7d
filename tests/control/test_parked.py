"""Parked keys in `status` and the metrics."""

import asyncio
import tracemalloc
from unittest.mock import Mock

import pytest

from redrive import DeadLetter, Policy, Rule
from redrive.brokers.port import Entry
from redrive.brokers.shared import audit
from redrive.brokers.shared.parking.formats import Blocker, LaneStatus, encode_key
from redrive.cli.commands.control.screen import print_status, status_records
from redrive.cli.connection import connected
from redrive.control import Endpoints
from redrive.control.overview import view_consumers
from redrive.control.protocol import Gathered, Request
from redrive.deadletters import DeadLetters
from redrive.engine.status import Status
from redrive.telemetry.health import Health
from tests.control.support import Shop, eventually, samples
from tests.scenarios.waiting import until


async def test_status_and_metrics_count_parked_keys_and_their_messages(url, capsys):
    shop = Shop(Policy(Rule(Exception, DeadLetter())))
    shop.errors = {b"bad": ValueError()}
    async with shop.app.running(url) as runtime:
        await shop.send(b"bad", b"1", b"2", key="a")
        await shop.send(b"bad", b"3", key="b")
        await runtime.until_idle()
        answer = await shop.app.agent.answer(Request("state"))
        text = (await Endpoints(shop.app).metrics()).body.decode()
    assert (samples(text, "redrive_parked_keys"), samples(text, "redrive_parked_messages")) == ([2], [3])
    assert samples(text, "redrive_oldest_parked_seconds")[0] > 0

    # Two processes own different shards, so their counts add up.
    records = status_records(Gathered([answer, answer]), view_consumers((), [answer, answer], {}))
    (parked,) = (record["parked"] for record in records if record["kind"] == "consumer")
    assert (parked["keys"], parked["messages"], parked["oldest_age"]) == (4, 6, answer.consumers[0].parked.oldest_age)
    print_status(Gathered([answer]), view_consumers((), [answer], {}))
    assert ["orders.billing", "2", "3"] in [line.split()[:3] for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(("keys", "counts"), [(19_999, 20), (100_000, 4)])
def test_heartbeats_seldom_count_very_many_parked_keys(keys, counts):
    clock, parked = Mock(), Mock(lane_count=keys, **{"lanes.return_value": []})
    clock.wall.return_value = 0
    status = Status("orders", clock, None, None, None, parked, None, None, None)
    for second in range(20):
        clock.now.return_value = second
        status.parked_lately()
    assert parked.lanes.call_count == counts


async def test_the_lag_counts_messages_that_have_overflowed(url):
    shop = Shop(consumer={"brake": None})
    shop.errors = {b"bad": ValueError()}
    async with shop.app.running(url) as runtime:
        # The good messages in between keep the brake off, which would stop the bad ones short of overflowing.
        for start in range(0, 600, 50):
            await asyncio.gather(*(shop.send(b"bad", key=str(number)) for number in range(start, start + 50)))
            await shop.send(b"good")
            await until(lambda start=start: len(shop.handled) > start // 50)

        async def have_overflowed():
            lag = await runtime.broker.lag(shop.app.consumers[0].subscription)
            return lag.count == 600 - runtime.engines[0].status.parked().returning <= 100

        await eventually(have_overflowed)
        text = (await Endpoints(shop.app).metrics()).body.decode()
    assert samples(text, "redrive_lag_messages") == [600]


async def test_reading_parked_keys_takes_memory_for_some_of_them_and_not_for_all(url, monkeypatch):
    async def fleet_of_lots(subscription):
        for lot in range(20):
            names = (f"customer-{lot}-{number}" for number in range(500))
            yield {encode_key(LaneStatus(name.encode(), 1, Blocker(name, 1.0, 0))): b"" for name in names}

    app = Shop().app
    async with connected(app.broker(url, None, Health())) as broker:
        letters = DeadLetters(broker, app.consumers)
        await letters.parked_keys()
        monkeypatch.setattr(broker.transport, "read_lots", fleet_of_lots)
        tracemalloc.start()
        try:
            missing = await (await letters.parked_keys()).unseen()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert len(missing) == 10_000
    assert peak < 2 * 2**20


async def test_counting_what_is_parked_holds_only_a_batch_of_the_audit_log_at_a_time(url, monkeypatch):
    shop = Shop(Policy(Rule(Exception, DeadLetter())))
    shop.errors = {b"bad": ValueError()}

    async def years_of_replays(log):
        for position in range(1, 101):
            ids = [f"orders:{position}:{offset}#0" for offset in range(1000)]
            yield [Entry(position, audit.encode(audit.Release(ids, 0.0)))]

    async with shop.app.running(url) as runtime:
        await shop.send(b"bad", b"1", key="a")
        await runtime.until_idle()
        monkeypatch.setattr(runtime.broker.store, "read", years_of_replays)
        tracemalloc.start()
        try:
            summary = await runtime.broker.letter_box(shop.app.consumers[0].subscription).parking()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert summary.parked == 1
    assert peak < 4 * 2**20
