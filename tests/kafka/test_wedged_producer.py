import socket

import pytest
from confluent_kafka import Producer

from redrive.brokers.records import Record
from redrive.errors import PublishTimedOut
from tests.kafka.rig import until


async def test_a_client_that_times_out_every_message_is_replaced(rig):
    """One that is pointed at a closed port stands in for a client that never recovers from an outage."""
    broker = await rig.broker()
    await rig.fill(broker, 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        servers = f"127.0.0.1:{closed.getsockname()[1]}"
        wedged = broker.transport._publisher._producer = Producer(
            {"bootstrap.servers": servers, "delivery.timeout.ms": 200, "log_level": 0}
        )
        with pytest.raises(PublishTimedOut):
            await broker.publish(rig.topic, Record(b"never"))
        await until(lambda: broker.transport._publisher._producer is not wedged)
    await broker.publish(rig.topic, Record(b"again"))
