"""Which acknowledgements to send, and when. No I/O.

One acknowledgement covers a finished prefix. Past an unfinished message each needs its own, which costs RabbitMQ
several times as much, so those wait a little for the gap to close.
"""

from collections import deque

from redrive.brokers.rabbitmq import frames

_PATIENCE = 0.25


class Acks:
    """They go in the order of settlement, so that a cut connection never keeps just a key's later message."""

    def __init__(self, channel: int, most_waiting: int) -> None:
        # Tags that have just finished, and the tags to reject rather than acknowledge.
        self.finished: list[int] = []
        self.to_reject: set[int] = set()
        self.waiting: set[int] = set()
        self._channel = channel
        self._most_waiting = most_waiting
        self._batches: deque[tuple[float, list[int]]] = deque()
        self._lowest = 1

    def due(self, lowest: int, now: float, *, everything: bool = False) -> bytes:
        """The frames to send now. `lowest` is the lowest tag that is not finished."""
        finished, self.finished = self.finished, []
        waiting, batches, channel, rejected = self.waiting, self._batches, self._channel, self.to_reject
        waiting.update(finished)
        batches.append((now, finished))
        pieces = []
        if rejected and not rejected.isdisjoint(finished):
            everything = True
        elif prefix := waiting.intersection(range(self._lowest, lowest)):
            waiting -= prefix
            pieces.append(frames.ack(channel, max(prefix), multiple=True))
        self._lowest = lowest
        while batches and (everything or batches[0][0] + _PATIENCE <= now or not 0 < len(waiting) < self._most_waiting):
            tags = [tag for tag in batches.popleft()[1] if tag in waiting]
            pieces += [(frames.reject if tag in rejected else frames.ack)(channel, tag) for tag in tags]
            waiting.difference_update(tags)
            rejected.difference_update(tags)
        return b"".join(pieces)
