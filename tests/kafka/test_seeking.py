"""A rewind on Kafka relies on the broker to refuse its commit once a process has joined the group."""

import asyncio
from contextlib import closing

import pytest
from confluent_kafka import Consumer

from redrive.brokers.seeking import GroupInUse
from redrive.testing.conformance.waiting import eventually
from tests.kafka.rig import PROTOCOLS
from tests.scenarios.brokers.kafka import KafkaHarness


@pytest.fixture
def harness(request, tmp_path):
    return KafkaHarness(request, tmp_path)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_move_is_refused_while_a_latecomer_is_in_the_group_and_made_once_it_has_left(harness, protocol):
    async with harness.opened():
        await harness.fill(app := harness.idle_app(), range(3), key="a")
        subscription, transport = app.consumers[0].subscription, harness.client.transport
        settings = {"bootstrap.servers": harness.url.removeprefix("kafka://"), "group.id": harness.group}
        async with transport.seek(subscription, 2**32, exclusive=True) as seek:
            # It commits nothing, so only Kafka can tell that it is there.
            with closing(Consumer(settings | PROTOCOLS[protocol] | {"enable.auto.commit": False})) as latecomer:
                latecomer.subscribe([harness.topic])

                async def has_joined():
                    await asyncio.to_thread(latecomer.poll, 0.05)
                    return bool(latecomer.assignment())

                await eventually(has_joined)
                with pytest.raises(GroupInUse):
                    await seek.apply()
            assert (await harness.client.lag(subscription)).count == 3

        async def is_moved():
            try:
                async with transport.seek(subscription, 2**32, exclusive=True) as seek:
                    await seek.apply()
            except GroupInUse:
                return False
            return True

        await eventually(is_moved)
        assert (await harness.client.lag(subscription)).count == 0
