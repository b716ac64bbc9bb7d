"""Lets messages into their lanes, and holds them back while an order function cannot say which lane is whose."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable

from redrive.brokers.records import Delivery
from redrive.codecs.waiting import LookupPending
from redrive.consumer import Consumer, NoLaneYet
from redrive.engine.causes import message_of
from redrive.engine.context import EngineContext
from redrive.engine.lanes import Lanes
from redrive.engine.ready import remove_from

_DECODE_AGAIN_AFTER = 0.25


class Sorter:
    """The queue of messages that have yet to be put in a lane.

    A message with no known lane may turn out to be in any, so all that came after it waits too. That happens while the
    codec has an outage, and while a suspect waits to be decoded alone.
    """

    def __init__(
        self,
        consumer: Consumer,
        context: EngineContext,
        lanes: Lanes,
        make_ready: Callable[[list[Delivery]], None],
        on_sorted: Callable[[], None],
    ) -> None:
        # A suspect that comes before all that is unsorted. Decoding it may be what kills, so a worker does that, alone.
        self.undecoded_suspect: Delivery | None = None
        self._unsorted: deque[Delivery] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._lane_of = consumer.lane_finder()
        self._decodes = callable(consumer.order)
        self._subject = f"The wait for the codec of {consumer.name}"
        self._redact = consumer.redact
        self._quarantine = context.quarantine
        self._health = context.health
        self._lanes = lanes
        self._make_ready = make_ready
        self._on_sorted = on_sorted

    def __len__(self) -> int:
        return len(self._unsorted)

    def add(self, deliveries: list[Delivery]) -> None:
        """Sorts them, up to the first that must wait."""
        if self._timer or self.undecoded_suspect:
            self._unsorted.extend(_held(deliveries))
            return
        if suspect := next(filter(self._must_decode_alone, deliveries), None) if self._decodes else None:
            place = deliveries.index(suspect)
            self._unsorted.extend(_held(deliveries[place:]))
            deliveries = deliveries[:place]
        self.sort_first(deliveries)
        if suspect and not self._timer:
            self.undecoded_suspect = self._unsorted.popleft()
            self._make_ready([suspect])
        self._on_sorted()

    def sort_first(self, deliveries: list[Delivery]) -> None:
        """Lets them into their lanes, ahead of all that is unsorted."""
        try:
            self._lanes.admit(deliveries, self._lane_of)
        except NoLaneYet as held:
            self._unsorted.extendleft(_held(reversed(deliveries[deliveries.index(held.delivery) :])))
            if isinstance(held.__cause__, LookupPending):
                self._sort_later(held.__cause__.retry_after)
                return
            self._sort_later()
            cause = message_of(held.__cause__ or held, self._redact)
            text = f"{held.delivery} and all after it wait, because order= needs a body that cannot be decoded yet"
            self._health.report(self._subject, f"{text}: {cause}", "notice")

    def suspect_decoded(self) -> None:
        """The undecoded suspect is in its lane or gone, so those behind it may go on."""
        self.undecoded_suspect = None
        if not self._timer:
            self._sort_again()

    def remove(self, unwanted: Callable[[Delivery], bool]) -> list[Delivery]:
        """Takes those messages out. An undecoded suspect is ready or with a worker, and is removed there."""
        if self.undecoded_suspect and unwanted(self.undecoded_suspect):
            self.undecoded_suspect = None
            self._sort_later()
        return remove_from(self._unsorted, unwanted)

    def _must_decode_alone(self, delivery: Delivery) -> bool:
        return delivery.suspect and not self._quarantine.is_cleared(delivery)

    def _sort_later(self, wait: float = _DECODE_AGAIN_AFTER) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(wait, self._sort_again)

    def _sort_again(self) -> None:
        deliveries, self._unsorted, self._timer = list(self._unsorted), deque(), None
        self.add(deliveries)
        if not (self._unsorted or self.undecoded_suspect):
            self._health.clear(self._subject)


def _held(deliveries: Iterable[Delivery]) -> Iterable[Delivery]:
    for delivery in deliveries:
        delivery.state = delivery.state.hold_unsorted
        yield delivery
