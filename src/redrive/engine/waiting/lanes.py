"""Keeps each key's messages in order, and lets ready keys take turns."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable

from redrive.brokers.records import Delivery


class Lanes:
    """A lane's first delivery is its head: ready, running or waiting to be retried. The rest queue behind it."""

    def __init__(self, lane_of: Callable[[Delivery], Hashable]) -> None:
        self.ready: deque[Delivery] = deque()
        self._lane_of = lane_of
        # Most lanes only ever have a head, so their queue is made when it is first needed.
        self._behind: dict[Hashable, deque[Delivery] | None] = {}

    def admit(self, deliveries: Iterable[Delivery]) -> None:
        lane_of, behind, make_ready = self._lane_of, self._behind, self.ready.append
        for delivery in deliveries:
            lane = delivery.lane = lane_of(delivery)
            if lane is None:
                make_ready(delivery)
            elif lane not in behind:
                behind[lane] = None
                make_ready(delivery)
            elif (queue := behind[lane]) is None:
                behind[lane] = deque((delivery,))
            else:
                queue.append(delivery)

    def advance(self, head: Delivery) -> None:
        """The head is finished with, so the next in its lane becomes ready."""
        lane = head.lane
        if lane is None:
            return
        if queue := self._behind[lane]:
            self.ready.append(queue.popleft())
        else:
            del self._behind[lane]

    def queued_behind(self, head: Delivery) -> int:
        return len(self._behind.get(head.lane) or ())

    def drop_queued(self) -> list[Delivery]:
        """Removes what is queued from shards that we no longer own. Their heads stay."""
        return [delivery for queue in self._behind.values() if queue for delivery in drop_disowned(queue)]


def drop_disowned(queue: deque[Delivery]) -> list[Delivery]:
    everything = list(queue)
    queue.clear()
    queue.extend(delivery for delivery in everything if delivery.shard.owned)
    return [delivery for delivery in everything if not delivery.shard.owned]
