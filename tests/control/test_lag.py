import time

import pytest

from redrive.control.protocol import Request
from tests.control.support import eventually
from tests.scenarios.conftest import HARNESSES, broker  # noqa: F401

DAY = 86400


@pytest.fixture(params=["sqlite", "postgres", "kafka", "rabbitmq"])
def harness(request, tmp_path):
    return HARNESSES[request.param](request, tmp_path)


async def test_lag_is_known_with_no_consumer_and_falls_to_nothing_with_one(broker):  # noqa: F811
    app, began = broker.idle_app(), time.time()
    await broker.fill(app, range(7))
    async with broker.running(broker.app("onlooker")) as onlooker:

        async def all_counted():
            lag = await onlooker.broker.lag(app.consumers[0].subscription)
            return lag.count == 7 and lag

        lag = await eventually(all_counted)
    assert lag.oldest_age is None if broker.kind == "rabbitmq" else 0 < lag.oldest_age < time.time() - began + 2

    async def none_left():
        return [lag.count for lag in (await app.agent.answer(Request("state"))).lags.values()] == [0]

    async with broker.running(app):
        await eventually(none_left)


@pytest.mark.parametrize("harness", ["kafka"], indirect=True)
async def test_kafkas_oldest_message_is_measured_against_its_topics_retention(broker):  # noqa: F811
    from confluent_kafka import Producer

    app = broker.idle_app()
    await broker.declare(app)
    producer = Producer({"bootstrap.servers": broker.url.removeprefix("kafka://")})
    for partition, days in ((0, 1), (1, 5), (1, 2)):
        producer.produce(broker.topic, b"1", partition=partition, timestamp=int((time.time() - days * DAY) * 1000))
    assert producer.flush(60) == 0
    async with broker.running(broker.app("onlooker")) as onlooker:
        lag = await onlooker.broker.lag(app.consumers[0].subscription)
    assert lag.oldest_age == pytest.approx(5 * DAY, rel=0.02)
    assert lag.retention_used == pytest.approx(5 / 7, rel=0.02)
