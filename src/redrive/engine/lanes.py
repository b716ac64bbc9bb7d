"""Keeps each key's messages in order, and lets ready keys take turns."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain
from operator import attrgetter

from redrive.brokers.records import Delivery
from redrive.engine.parking.parked import ParkedLanes
from redrive.engine.ready import remove_from

_lane_of, _size_of = attrgetter("lane"), attrgetter("size")


class Lanes:
    """A consumer's lanes in memory.

    A lane holds the messages that must run one at a time. Its first is its head, and the rest queue behind it.
    """

    def __init__(self, ready: deque[Delivery], parked: ParkedLanes) -> None:
        self._parked = parked
        self._ready = ready
        # Most lanes only ever have a head, so their queue is made when it is first needed.
        self._behind: dict[Hashable, deque[Delivery] | None] = {}

    def admit(self, deliveries: Sequence[Delivery], lane_of: Callable[[Delivery], Hashable]) -> None:
        """Puts each behind the earlier messages of its lane, in memory or parked. One with none before it is ready."""
        behind, make_ready = self._behind, self._ready.append
        divert, may_be_parked = self._parked.divert, self._parked.keys_to_check(deliveries)
        for delivery in deliveries:
            lane = delivery.lane = lane_of(delivery)
            if may_be_parked and delivery.key in may_be_parked and divert(delivery):
                continue
            if lane not in behind:
                if lane is not None:
                    behind[lane] = None
                delivery.state = delivery.state.make_ready
                make_ready(delivery)
                continue
            delivery.state = delivery.state.queue
            if (queue := behind[lane]) is None:
                behind[lane] = deque((delivery,))
            else:
                queue.append(delivery)

    def advance(self, head: Delivery) -> None:
        """The head is finished with, so the next in its lane becomes ready."""
        lane = head.lane
        if lane is None:
            return
        if queue := self._behind[lane]:
            head = queue.popleft()
            head.state = head.state.make_ready
            self._ready.append(head)
        else:
            del self._behind[lane]

    def take_followers(self, heads: Sequence[Delivery], count: int) -> list[Delivery]:
        """Takes up to `count` messages from behind these heads. Each lane gives as many, so none gets far ahead."""
        taken: list[Delivery] = []
        queues = [queue for head in heads if (queue := self._behind.get(head.lane))] if count else []
        while queues and (room := count - len(taken)):
            share = max(room // len(queues), 1)
            for queue in queues[:room]:
                taken += [queue.popleft() for _ in range(min(share, len(queue)))]
            queues = list(filter(None, queues))
        return taken

    def put_back(self, followers: Sequence[Delivery]) -> None:
        """Returns messages from `take_followers` to the front of their lanes."""
        for delivery in reversed(followers):
            delivery.state = delivery.state.queue
            queue = self._behind[delivery.lane] = self._behind[delivery.lane] or deque()
            queue.appendleft(delivery)

    def waiting_count(self) -> int:
        """How many messages are ready, or queued behind one that is."""
        return len(self._ready) + sum(map(len, self._ready_queues()))

    def waiting_size(self) -> int:
        """The bytes of those messages."""
        return sum(map(_size_of, chain(self._ready, *self._ready_queues())))

    def queued_behind(self, head: Delivery) -> int:
        """How many messages wait for this one."""
        return len(self._behind.get(head.lane) or ())

    def holds_up_other_keys(self, head: Delivery) -> bool:
        """Whether a message with another key, or with none, waits for this one."""
        return any(other.key is None or other.key != head.key for other in self._behind.get(head.lane) or ())

    def lane_size(self, head: Delivery) -> int:
        """The bytes of this message and of those that wait for it."""
        return head.size + sum(delivery.size for delivery in self._behind.get(head.lane) or ())

    def remove_behind(self, head: Delivery, unwanted: Callable[[Delivery], bool]) -> list[Delivery]:
        """Takes those messages out of one lane."""
        return remove_from(queue, unwanted) if (queue := self._behind.get(head.lane)) else []

    def remove_queued(self, unwanted: Callable[[Delivery], bool]) -> list[Delivery]:
        """Takes those messages out from behind their heads, which stay."""
        return [delivery for queue in self._behind.values() if queue for delivery in remove_from(queue, unwanted)]

    def _ready_queues(self) -> Iterator[deque[Delivery]]:
        return filter(None, map(self._behind.get, map(_lane_of, self._ready)))
