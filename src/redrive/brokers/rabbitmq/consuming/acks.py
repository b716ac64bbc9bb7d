"""Which acknowledgements to send, and when. No I/O.

One acknowledgement covers a finished prefix. Past an unfinished message each needs its own, and for each RabbitMQ walks
past all the earlier messages that are still unacknowledged. So those wait a little for the gaps to close, and no
finished message is ever left in their way.
"""

from bisect import bisect
from collections import deque

from redrive.brokers.rabbitmq.wire import frames

_PATIENCE = 0.25


class Acks:
    """They go in the order of delivery, so that a cut connection never keeps just a key's later message."""

    def __init__(self, channel: int, most_waiting: int) -> None:
        # Tags that have just finished, and the tags to reject rather than acknowledge.
        self.finished: list[int] = []
        self.to_reject: set[int] = set()
        self.waiting: list[int] = []
        self._channel = channel
        self._most_waiting = most_waiting
        # The time and the highest tag of each recent batch. Tags up to `_overdue` wait no longer.
        self._batches: deque[tuple[float, int]] = deque()
        self._overdue = 0

    def due(self, lowest: int, now: float, *, everything: bool = False) -> bytes:
        """The frames to send now. `lowest` is the lowest tag that is not finished."""
        finished, self.finished = self.finished, []
        waiting, channel, rejected = self.waiting, self._channel, self.to_reject
        waiting += finished
        waiting.sort()
        self._batches.append((now, max(finished, default=0)))
        while self._batches[0][0] + _PATIENCE <= now:
            self._overdue = max(self._overdue, self._batches.popleft()[1])
        rejecting = bool(rejected) and not rejected.isdisjoint(finished)
        prefix = 0 if rejecting else bisect(waiting, lowest)
        end = len(waiting)
        if not (everything or rejecting):
            end = max(prefix, bisect(waiting, self._overdue), end - self._most_waiting)
        pieces = [frames.ack(channel, waiting[prefix - 1], multiple=True)] if prefix else []
        pieces += [(frames.reject if tag in rejected else frames.ack)(channel, tag) for tag in waiting[prefix:end]]
        del waiting[:end]
        if rejecting:
            rejected.difference_update(finished)
        return b"".join(pieces)
