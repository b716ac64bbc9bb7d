"""Chooses which waiting message to probe with. No I/O."""

# Steps of this size spread evenly over a queue, however many are taken.
_GOLDEN_RATIO = 0.618033988749895


class Sampler:
    """The choice of the next probe.

    Messages that fail together tend to lie together, so probes look at the newest and then all over the queue.
    """

    def __init__(self) -> None:
        # Whether the newest message is worth a probe, because it has arrived since the last or its neighbour succeeded.
        self.has_news = True
        self._took_newest = False
        self._place = 0.0

    def reset(self) -> None:
        """Makes the next probe the newest message."""
        self.has_news, self._took_newest = True, False

    def choose(self, count: int) -> int:
        """The index of the next probe among `count` messages, oldest first."""
        self._took_newest = self.has_news and not self._took_newest
        if self._took_newest:
            self.has_news = False
            return count - 1
        self._place = (self._place + _GOLDEN_RATIO) % 1
        return int(self._place * count)
