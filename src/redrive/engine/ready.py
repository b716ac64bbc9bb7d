"""The messages that only wait for a worker, and the choice of the next one. No I/O.

Normally that is the oldest. A pause puts the waiting messages in doubt, and from then on there are three places to
draw from. Each is used until its own tries fail, so a block of failing messages holds up no others:

- the front of the doubted messages, whenever there is no pause or most of its tries succeed;
- the back of them, after a probe there has succeeded;
- the arrivals, which have come since.

While most tries fail, retries join the doubted messages too, so that arrivals need not queue behind them.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Literal

from redrive.brokers.records import Delivery, Shard
from redrive.engine.counts import Counts
from redrive.engine.sampling import Sampler

Place = Literal["urgent", "front", "back", "probe", "arrivals"]

# Tries in flight when a pause begins usually end it at once if the failures were only bad luck. A handler that fails
# without waiting has none in flight, so this many more arrivals stand in for them.
_SPARE_TRIES = 5
# By how many the recent failures must outnumber the successes for retries to be doubted.
_FLOOD = 128


class ReadyQueue:
    """The messages that are ready to run.

    Add new ones to `arrivals`. While `is_plain`, the first of those runs next, and otherwise `take` chooses.
    """

    def __init__(self, concurrency: int, counts: Counts) -> None:
        self.arrivals: deque[Delivery] = deque()
        self.is_plain = True
        self.is_paused = False
        # The message that is being tried as a probe, and whether another may follow it.
        self.probe: Delivery | None = None
        self.probe_is_due = False
        self._concurrency = self._limit = concurrency
        self._counts = counts
        self._sampler = Sampler()
        # The doubted messages: those that were passed over untried, and those that have failed before.
        self._untried: deque[Delivery] = deque()
        self._failed: deque[Delivery] = deque()
        # Those that are tried next whatever the state, because an operator or a guard's probe asks for it.
        self._urgent: deque[Delivery] = deque()
        self._from_front: set[Delivery] = set()
        self._from_back: set[Delivery] = set()
        # The front's recent successes, less its failures.
        self._front_balance = 0
        self._back_succeeds = False
        self._probed_at: int | None = None
        # The newest position that has failed in each shard. Whatever lies beyond it is the likeliest to succeed.
        self._failed_up_to: dict[Shard, int] = {}
        # How many arrivals have failed their first try since the last success, and how many may during a pause.
        self._failed_arrivals = self._allowed_failures = 0
        # The count of successes at which they will have made up for the recent failures.
        self._even_at = 0

    def __len__(self) -> int:
        return len(self.arrivals) + len(self._untried) + len(self._failed) + len(self._urgent)

    @property
    def has_untried(self) -> bool:
        """Whether some message that has not failed is waiting."""
        return bool(self._untried or self.arrivals)

    @property
    def holds_arrivals(self) -> bool:
        """Whether even new messages run only as probes."""
        # Failures often end sooner than successes, so a run of them says less while many tries are undecided.
        return self.is_paused and self._failed_arrivals >= self._allowed_failures + self._counts.in_flight // 2

    def pause(self, after: int) -> None:
        """Holds back all but probes, and arrivals until `after` of them and a few more have failed in a row."""
        self.is_paused, self.is_plain, self.probe_is_due = True, False, False
        self._allowed_failures = after + min(_SPARE_TRIES, self._concurrency - 1)
        self._sampler.reset()

    def resume(self) -> None:
        """Ends the pause."""
        self.is_paused = False

    def limit_to(self, limit: int) -> None:
        """Lets no more than this many run at once."""
        self._limit, self.is_plain = limit, False

    def add_urgent(self, deliveries: Sequence[Delivery]) -> None:
        """Puts them first in line, even in a pause."""
        self._urgent.extend(deliveries)
        self.is_plain = False

    def add_retries(self, deliveries: Sequence[Delivery]) -> None:
        """Adds messages whose backoff has ended."""
        if self._even_at - self._counts.succeeded >= _FLOOD and self._limit > 1:
            self._failed.extend(deliveries)
            self.is_plain = False
        else:
            self.arrivals.extend(deliveries)

    def remove(self, unwanted: Callable[[Delivery], bool]) -> list[Delivery]:
        """Takes those messages out."""
        queues = (self._urgent, self._failed, self._untried, self.arrivals)
        return [delivery for queue in queues for delivery in remove_from(queue, unwanted)]

    def startable(self) -> int:
        """About how many messages `take` would give now."""
        place = self._next_place()
        return 0 if place is None else 1 if place == "probe" else min(len(self), self._limit)

    def take(self) -> Delivery | None:
        """The message to try next, if any may start. Call `ended` when a worker is done with it."""
        match self._next_place():
            case "arrivals":
                return self.arrivals.popleft()
            case "urgent":
                return self._urgent.popleft()
            case "front":
                # While the front fails, the untried are the likelier to succeed.
                queue = (self._failed or self._untried) if self._front_balance > 0 else (self._untried or self._failed)
                self._from_front.add(delivery := queue.popleft())
                return delivery
            case "back":
                self._from_back.add(delivery := self._untried.pop())
                return delivery
            case "probe":
                return self._take_probe()
        return None

    def take_beside(self, first: Delivery, count: int) -> list[Delivery]:
        """Takes up to `count` more from where `first` came. Its try stands for theirs."""
        queue = self.arrivals
        if first in self._from_back:
            return [self._untried.pop() for _ in range(min(count, len(self._untried)))]
        if first in self._from_front:
            queue = (self._failed or self._untried) if first.tries.failed else (self._untried or self._failed)
        elif self._urgent:
            queue = self._urgent
        return [queue.popleft() for _ in range(min(count, len(queue)))]

    def end_run_of_failures(self) -> None:
        """Some try has succeeded, so arrivals are trusted again."""
        self._failed_arrivals = 0

    def succeeded(self, delivery: Delivery) -> None:
        """Its try succeeded, which speaks for the messages around it."""
        if delivery in self._from_front:
            self._front_balance = min(self._front_balance + 1, (self._limit + 1) // 2)
            self._back_succeeds = False
        elif delivery is self.probe and self._probed_at is not None:
            self._back_succeeds = True
            while len(self._untried) > self._probed_at:
                self.arrivals.appendleft(self._untried.pop())

    def failed(self, delivery: Delivery) -> None:
        """Its try failed. Call this before the failure is added to its `tries`."""
        successes = self._counts.succeeded
        self._even_at = min(max(self._even_at, successes) + 1, successes + 2 * _FLOOD)
        if not self.is_plain:
            self._failed_up_to[delivery.shard] = max(self._failed_up_to.get(delivery.shard, -1), delivery.position)
        if delivery in self._from_front:
            self._front_balance = max(self._front_balance - 1, 0)
        elif delivery in self._from_back:
            self._back_succeeds = False
        elif delivery is not self.probe and not delivery.tries.failed:
            self._failed_arrivals += 1

    def ended(self, delivery: Delivery) -> None:
        """A worker is done with the message, whatever came of it."""
        self._from_front.discard(delivery)
        self._from_back.discard(delivery)
        if delivery is self.probe:
            self.probe = None

    def _next_place(self) -> Place | None:
        if self.is_paused:
            self._doubt_arrivals()
        elif not (self._untried or self._failed or self._urgent or self._from_front or self._from_back or self.probe):
            self.is_plain, self._front_balance = self._limit == self._concurrency, 0
            self._failed_up_to.clear()
        if self._urgent:
            return "urgent"
        if self._counts.in_flight >= self._limit:
            return None
        if self._untried or self._failed:
            if self.is_paused and self.probe_is_due and not self.probe:
                return "probe"
            # Failing messages may be slow, so they leave half of the workers to the others.
            if self._front_balance > 0 or not (self.is_paused or len(self._from_front) >= max(self._limit // 2, 1)):
                return "front"
            if self._back_succeeds and self._untried:
                return "back"
        return "arrivals" if self.arrivals else None

    def _doubt_arrivals(self) -> None:
        arrivals, holds_all = self.arrivals, self.holds_arrivals
        while arrivals and (holds_all or arrivals[0].tries.failed):
            if arrivals[0].tries.failed:
                self._failed.append(arrivals.popleft())
            else:
                self._untried.append(arrivals.popleft())
                self._sampler.has_news = True

    def _take_probe(self) -> Delivery:
        if self._untried:
            self._probed_at = self._sampler.choose(len(self._untried))
            if self._probed_at == len(self._untried) - 1:
                self._probed_at = self._newest_beyond_failures()
            self.probe = self._untried[self._probed_at]
            del self._untried[self._probed_at]
        else:
            self._probed_at, self.probe = None, self._failed.popleft()
        return self.probe

    def _newest_beyond_failures(self) -> int:
        """Shards are fetched one after another, so each has a newest message, and not only the last to be fetched."""
        last = len(self._untried) - 1
        for back, delivery in enumerate(reversed(self._untried)):
            if delivery.position > self._failed_up_to.get(delivery.shard, -1):
                self._sampler.has_news = True
                return last - back
        return last


def remove_from(queue: deque[Delivery], unwanted: Callable[[Delivery], bool]) -> list[Delivery]:
    """Takes those messages out of the queue, and keeps the order of the rest."""
    removed = list(filter(unwanted, queue))
    if removed:
        kept = [delivery for delivery in queue if not unwanted(delivery)]
        queue.clear()
        queue.extend(kept)
    return removed
