"""A consumer's state from joining its group until it leaves or is evicted."""

from collections.abc import Callable

from redrive.brokers.records import UNTRIED, Delivery, Shard
from redrive.brokers.sqlite.consuming.ledger import Ledger
from redrive.brokers.sqlite.consuming.lookahead import LookAhead
from redrive.brokers.sqlite.consuming.membership import EXCLUSIVE, Membership, slots_in
from redrive.brokers.sqlite.consuming.reading import Loaded, Reader
from redrive.brokers.sqlite.consuming.window import Window
from redrive.brokers.sqlite.database import Database
from redrive.brokers.sqlite.presence import Presence
from redrive.brokers.sqlite.schema import TOPIC_SPAN, Note
from redrive.brokers.sqlite.topology import Queue
from redrive.brokers.subscription import Subscription


class Term:
    def __init__(
        self,
        database: Database,
        subscription: Subscription,
        queue: Queue,
        presence: Presence,
        membership: Membership,
        failed: Callable[["Term", Exception], None],
    ) -> None:
        self._subscription = subscription
        self._topic = queue.topic
        self.presence = presence
        self.membership = membership
        self.ledger = Ledger(database, queue.id, membership.id, lambda error: failed(self, error))
        self.reader = Reader(queue.id, queue.topic, membership.id, keyed=subscription.order == "key")
        self.look_ahead = LookAhead(subscription, queue.topic)
        self.window = Window(subscription.concurrency)
        # Each slot's shard for the source, and its shard for retries.
        self._by_slot: dict[int, tuple[Shard, Shard]] = {}
        # Deliveries of any other shard are stale.
        self.shards: set[Shard] = set()
        self.lost = False

    def add_slots(self, slots: int) -> list[Shard]:
        if self._subscription.order in EXCLUSIVE:
            self._by_slot = dict.fromkeys(slots_in(slots), self._new_shards(None))
        else:
            self._by_slot |= {slot: self._new_shards(slot) for slot in slots_in(slots)}
        self.look_ahead.add_slots(slots)
        shards = self.shards_of(slots)
        self.shards.update(shards)
        return shards

    def shards_of(self, slots: int) -> list[Shard]:
        return list(dict.fromkeys(shard for slot in slots_in(slots) for shard in self._by_slot.get(slot, ())))

    def release(self, slots: int) -> None:
        """Returns their unsettled messages, with no mark against them."""
        self.shards.difference_update(self.shards_of(slots))
        if messages := self.look_ahead.held_in(slots):
            self.ledger.changes.released += messages
            self.forget(messages)

    def forget(self, messages: list[int]) -> None:
        self.look_ahead.let_go(messages)
        self.window.leave(messages)

    def deliveries(self, loaded: Loaded) -> list[Delivery]:
        """Leaves out those whose slots were given up while they were being read."""
        held, by_slot, slots, histories = self.look_ahead.held, self._by_slot, self.look_ahead.slots, loaded.histories
        start = self._topic * TOPIC_SPAN
        deliveries = []
        for message, record in zip(loaded.ids, loaded.records, strict=True):
            row = held.get(message)
            if row is None or not slots >> row[1] & 1:
                continue
            delivery = Delivery(
                by_slot[row[1]][0], message - start, record.key, record.body, record.headers, row[3], (message, record)
            )
            if not 0 < delivery.position < TOPIC_SPAN:
                self._mark_as_retry(delivery, by_slot[row[1]][1], record.note)
            if message in histories:
                suspect, tries = histories[message]
                delivery.tries = tries or delivery.tries
                delivery.suspect = suspect or delivery.tries.crashes > 0
            deliveries.append(delivery)
        return deliveries

    def _mark_as_retry(self, delivery: Delivery, shard: Shard, note: Note | None) -> None:
        delivery.shard = shard
        delivery.position %= TOPIC_SPAN
        delivery.tries = note.failure.tries if note else UNTRIED
        delivery.suspect = delivery.tries.crashes > 0
        if note:
            delivery.replayed = note.replayed

    def _new_shards(self, slot: int | None) -> tuple[Shard, Shard]:
        subscription = self._subscription
        return Shard(subscription.name, slot), Shard(subscription.default_name("retry"), slot, retry=True)
