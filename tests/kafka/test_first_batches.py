"""A partition that does not know a producer yet stores its second batch even after it refused the first."""

from types import SimpleNamespace

import pytest

from redrive.brokers.records import Record
from redrive.errors import PublishTimedOut


async def test_a_report_with_no_offset_confirms_nothing(rig):
    """That is how the client reports the refused batch. No broker can be made to refuse one on cue."""
    broker = await rig.broker()
    await rig.fill(broker, 1)
    publisher = broker.transport._publisher
    producer = publisher._producer

    def produce(topic, body, key, partition, confirm):
        publisher._producer = producer
        publisher._loop.call_soon(confirm, None, SimpleNamespace(offset=lambda: None))

    publisher._producer = SimpleNamespace(produce=produce)
    with pytest.raises(PublishTimedOut):
        await broker.publish(rig.topic, Record(b"refused"))
    await broker.publish(rig.topic, Record(b"again"))


@pytest.mark.soak
async def test_a_burst_to_a_new_topic_is_stored_whole(rig):
    """Many partitions and small batches widen the moment in which a partition is shown but not yet led."""
    broker = await rig.broker({"redrive.partitions": 60, "batch.num.messages": 2})
    for number in range(50):
        await rig.fill(broker, 1000, topic := f"{rig.topic}.{number}")
        ends = await broker.transport._cluster.ends((topic, partition) for partition in range(60))
        await rig.delete(topic)
        assert sum(ends.values()) == 1000
