"""Which acknowledgements to send, and when. No I/O.

One acknowledgement covers a finished prefix. Past an unfinished message each needs its own, which costs RabbitMQ in two
ways. A few at a time each become a command in a quorum queue's log, whereas a burst shares one. And for each, the
channel walks past all the earlier messages that are still unacknowledged. So they wait a little for the gaps to close,
go in bursts, and wait longer only where the walking would take a good part of the broker's time.
"""

from bisect import bisect
from collections import deque
from collections.abc import Collection

from redrive.brokers.rabbitmq.wire import frames

_USUAL_WAIT = 0.25
_LONGEST_WAIT = 2.0
_BURST_INTERVAL = 0.05
# The messages that one burst may have RabbitMQ walk past in all. That takes it about 10 ms.
_MOST_STEPS = 200_000


class _Overdue:
    """The highest tag that finished at least `wait` seconds ago."""

    def __init__(self, wait: float) -> None:
        self._wait = wait
        self._recent: deque[tuple[float, int]] = deque()
        self._tag = 0

    def advance(self, now: float, highest: int) -> int:
        self._recent.append((now, highest))
        while self._recent[0][0] + self._wait <= now:
            self._tag = max(self._tag, self._recent.popleft()[1])
        return self._tag


class Acks:
    """The acknowledgements that one channel owes. A tag that is in `to_reject` when it finishes is rejected.

    They go in the order of delivery, so that a cut connection never keeps just a key's later message.
    """

    def __init__(self, channel: int, prefetch: int, to_reject: set[int]) -> None:
        self.prefetch = prefetch
        # The tags that have just finished, and those that finished earlier and wait behind a gap.
        self.finished: list[int] = []
        self.waiting: list[int] = []
        self._to_reject = to_reject
        self._channel = channel
        self._overdue, self._long_overdue = _Overdue(_USUAL_WAIT), _Overdue(_LONGEST_WAIT)
        self._next_burst = 0.0

    def due(self, unfinished: Collection[int], now: float, *, everything: bool = False) -> bytes:
        """The frames to send now. `unfinished` is in ascending order."""
        finished, self.finished = self.finished, []
        waiting, channel, rejected = self.waiting, self._channel, self._to_reject
        waiting += finished
        waiting.sort()
        highest = max(finished, default=0)
        overdue = self._overdue.advance(now, highest), self._long_overdue.advance(now, highest)
        pieces = []
        rejecting = bool(rejected) and not rejected.isdisjoint(finished)
        if not rejecting and (prefix := bisect(waiting, next(iter(unfinished))) if unfinished else len(waiting)):
            pieces.append(frames.ack(channel, waiting[prefix - 1], multiple=True))
            del waiting[:prefix]
        count = len(waiting) if everything or rejecting else self._burst(unfinished, now, *overdue)
        pieces += [(frames.reject if tag in rejected else frames.ack)(channel, tag) for tag in waiting[:count]]
        del waiting[:count]
        if rejecting:
            rejected.difference_update(finished)
        return b"".join(pieces)

    def _burst(self, unfinished: Collection[int], now: float, overdue: int, long_overdue: int) -> int:
        """How many of those that wait behind a gap are to go now."""
        waiting, prefetch = self.waiting, self.prefetch
        if not waiting or (now < self._next_burst and len(waiting) + len(unfinished) < prefetch * 7 // 8):
            return 0
        gaps = list(unfinished)
        # What is left of the prefetch for messages that have yet to run.
        room = prefetch - len(waiting) - bisect(gaps, waiting[-1])
        if now < self._next_burst and room > prefetch // 8:
            return 0
        self._next_burst = now + _BURST_INTERVAL
        wanted = max(bisect(waiting, overdue), prefetch // 2 - room)
        cheap = bisect(range(len(waiting)), _MOST_STEPS, key=lambda at: (at + 1) * bisect(gaps, waiting[at]))
        needed = max(bisect(waiting, long_overdue), prefetch // 4 - room)
        return max(min(wanted, cheap), needed)
