"""The base of the receivers that only wait for a chance to consume."""

from collections.abc import Sequence

from redrive.brokers.port import Receiver
from redrive.brokers.records import Batch, Delivery, Shard


class IdleReceiver(Receiver):
    """A receiver with no shards. A subclass tells its listener that it has ended when it is time to join again."""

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
        """It has no shards."""
