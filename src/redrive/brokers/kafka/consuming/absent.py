"""The stand-in for the receiver of a topic that a pattern matched, while that topic does not exist."""

import asyncio
from contextlib import suppress

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.port import Listener
from redrive.brokers.shared.idle import IdleReceiver
from redrive.errors import BrokerUnreachable

_WATCH_INTERVAL = 2.0


class AbsentTopicReceiver(IdleReceiver):
    """A receiver with no partitions, which ends when the topic is made again. Meanwhile the consumer's retries run."""

    def __init__(self, cluster: Cluster, topic: str, listener: Listener) -> None:
        self._watching = asyncio.create_task(self._watch(cluster, topic, listener))

    async def close(self, *, clean: bool) -> None:
        """Stops looking for the topic."""
        self._watching.cancel()

    async def _watch(self, cluster: Cluster, topic: str, listener: Listener) -> None:
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            with suppress(BrokerUnreachable):
                if await cluster.topics([topic]):
                    return listener.ended()
