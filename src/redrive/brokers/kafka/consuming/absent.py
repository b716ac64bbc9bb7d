"""The stand-in for the receiver of a topic that a pattern matched, while that topic does not exist."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.port import Listener, Receiver
from redrive.brokers.records import Batch, Delivery, Shard
from redrive.errors import BrokerUnreachable

_WATCH_INTERVAL = 2.0


class AbsentTopicReceiver(Receiver):
    """A receiver with no partitions, which ends when the topic is made again. Meanwhile the consumer's retries run."""

    def __init__(self, cluster: Cluster, topic: str, listener: Listener) -> None:
        self._watching = asyncio.create_task(self._watch(cluster, topic, listener))

    async def fetch(self, count: int, size: int) -> Batch:
        """There is nothing to fetch."""
        return Batch()

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        """It has delivered nothing."""

    def annotate(self, delivery: Delivery) -> None:
        """It has delivered nothing."""

    async def flush(self) -> None:
        """It has nothing to commit."""

    def pause(self, shard: Shard, paused: bool) -> None:
        """It has no partitions."""

    async def close(self, *, clean: bool) -> None:
        """Stops looking for the topic."""
        self._watching.cancel()

    async def _watch(self, cluster: Cluster, topic: str, listener: Listener) -> None:
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            with suppress(BrokerUnreachable):
                if await cluster.topics([topic]):
                    return listener.ended()
