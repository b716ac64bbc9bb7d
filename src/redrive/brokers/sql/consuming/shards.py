"""A member's slots as the engine sees them, and the deliveries that come from them."""

from msgspec.structs import replace

from redrive.brokers.records import Batch, Delivery, Envelope, FailureRecord, History, Shard
from redrive.brokers.sql.consuming.group import EXCLUSIVE_ORDERS, slots_in
from redrive.brokers.sql.consuming.lookahead import LookAhead
from redrive.brokers.sql.format import TOPIC_SPAN, moved_message_id
from redrive.brokers.sql.operations import Loaded
from redrive.brokers.subscription import Subscription
from redrive.message import NO_PROPERTIES


class _Slot(Shard):
    """A slot's messages from the source, or its retries. A delivery's `raw` is its row's id and its record."""

    def __init__(self, subscription: Subscription, slot: int | None, *, retry: bool) -> None:
        super().__init__(subscription.default_name("retry") if retry else subscription.name, slot, retry=retry)
        self._topic = subscription.name

    def message_id(self, delivery: Delivery) -> str:
        """The id leaves out the slot, which changes with the consumer's order."""
        row, stored = delivery.raw
        if self.retry:
            return moved_message_id(self._topic, row, stored.moved)
        return f"{self._topic}:0:{delivery.position}"

    def envelope(self, delivery: Delivery) -> Envelope:
        """A retry's row is a copy, so its timestamp is its origin's."""
        stored = delivery.raw[1]
        return (stored.moved.origin if self.retry and stored.moved else stored).published_at, None, NO_PROPERTIES


class Shards:
    """Each slot's shard for the source, and its shard for retries. With an exclusive order all slots share one pair."""

    def __init__(self, subscription: Subscription, topic: int) -> None:
        self._subscription = subscription
        self._first_row = topic * TOPIC_SPAN
        self._by_slot: dict[int, tuple[Shard, Shard]] = {}

    def assign(self, slots: int) -> list[Shard]:
        """Makes new shards for the slots."""
        if self._subscription.order in EXCLUSIVE_ORDERS:
            self._by_slot = dict.fromkeys(slots_in(slots), self._new_pair(None))
        else:
            self._by_slot |= {slot: self._new_pair(slot) for slot in slots_in(slots)}
        return self.of(slots)

    def of(self, slots: int) -> list[Shard]:
        """The shards of those slots."""
        return list(dict.fromkeys(shard for slot in slots_in(slots) for shard in self._by_slot[slot]))

    def deliver(self, loaded: Loaded, look_ahead: LookAhead) -> Batch:
        """Makes deliveries of the messages, except those whose slots were given up while they were being read."""
        held, slots, by_slot, start = look_ahead.held, look_ahead.slots, self._by_slot, self._first_row
        deliveries, histories, annotated = [], [], loaded.histories
        for row, stored in zip(loaded.ids, loaded.records, strict=True):
            pending = held.get(row)
            if pending is None or not slots >> pending[1] & 1:
                continue
            source, retries = by_slot[pending[1]]
            delivery = Delivery(source, row - start, stored.key, stored.body, stored.headers, pending[3], (row, stored))
            deliveries.append(delivery)
            is_retry = not 0 < delivery.position < TOPIC_SPAN
            if is_retry or row in annotated:
                unclean_ends, tries = annotated.get(row, (0, None))
                histories.append((delivery, history := History(None, tries, False, unclean_ends)))
                if is_retry:
                    delivery.shard, delivery.position = retries, row % TOPIC_SPAN
                if is_retry and (moved := stored.moved):
                    # The database has found it due, so the engine must not wait again by this machine's clock.
                    failure = replace(moved.failure, due=0.0)
                    history.record = FailureRecord("retry", failure, moved.origin, moved.replayed)
        return Batch(deliveries, histories)

    def _new_pair(self, slot: int | None) -> tuple[Shard, Shard]:
        return _Slot(self._subscription, slot, retry=False), _Slot(self._subscription, slot, retry=True)
