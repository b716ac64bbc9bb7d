"""Decides which pending messages to lease and which to defer. It does no I/O.

A cursor moves along the source once. A message whose key already has its share is deferred, as is every later one of
that key, until the key's deferred messages have been leased in order through an index.
"""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from redrive.brokers.sql.format import SLOTS, TOPIC_SPAN
from redrive.brokers.sql.operations import Found, Pending, Search
from redrive.brokers.subscription import Subscription

_LEAST_SHARE = 8
_GREATEST_SHARE = 2048
_LONGEST_SCAN = 10_000


class Choice(NamedTuple):
    """The ids of the messages that one search leases and defers."""

    leased: list[int]
    deferred: list[int]


class LookAhead:
    """The messages that a member holds, and how far it has read. A lane is the hash of a key."""

    def __init__(self, subscription: Subscription, topic: int) -> None:
        # No key holds more than a sixteenth of either bound. A message weighs more for each `_unit` of its size.
        self._greatest_share = min(max(subscription.max_messages // 16, 1), _GREATEST_SHARE)
        if subscription.batch:
            # A key is topped up when half of its share is gone, and the other half must still fill a batch.
            self._greatest_share = max(self._greatest_share, 2 * subscription.batch_size)
        self._unit = max(subscription.max_bytes // 16 // self._greatest_share, 1)
        # How many keys it takes to keep the workers busy. One key can fill a batch.
        self._concurrency = max(subscription.concurrency // subscription.batch_size, 1)
        self._start = self._cursor = topic * TOPIC_SPAN
        self.slots = 0
        # This changes with the slots, which makes a search that is under way stale.
        self.generation = 0
        self.held: dict[int, Pending] = {}
        self._weights: dict[int, int] = {}
        # The lanes that have deferred messages, with their shares, and those of them that have room again.
        self._deferred: dict[int, int] = {}
        self._refillable: dict[int, None] = {}
        self._last_deferred = 0
        # Whether the last search left messages behind.
        self._more = False

    @property
    def has_more(self) -> bool:
        """Whether another search would find something without a new publish."""
        return self._more or bool(self._refillable)

    def add_slots(self, slots: int) -> None:
        """Takes on the slots. The cursor starts again from the top, since it has passed their messages."""
        self.slots |= slots
        self.generation += 1
        self._cursor = self._start
        self._deferred.clear()
        self._refillable.clear()
        self._more = True

    def drop_slots(self, slots: int) -> None:
        """Leases no more from the slots. What it holds of them stays until `let_go`."""
        self.slots &= ~slots
        self.generation += 1
        for lane in [lane for lane in self._deferred if slots >> lane % SLOTS & 1]:
            del self._deferred[lane]
            self._refillable.pop(lane, None)

    def held_in(self, slots: int) -> list[int]:
        """The ids of the messages that it holds in those slots."""
        return [message for message, slot, _, _ in self.held.values() if slots >> slot & 1]

    def let_go(self, messages: Collection[int]) -> None:
        """Forgets messages that were settled or released, which makes room in their lanes."""
        held, weights, deferred, unit = self.held, self._weights, self._deferred, self._unit
        for message in messages:
            row = held.pop(message, None)
            if row is None or (lane := row[2]) is None:
                continue
            if weight := weights[lane] - 1 - row[3] // unit:
                weights[lane] = weight
            else:
                del weights[lane]
            if lane in deferred and weight <= deferred[lane] // 2:
                self._refillable[lane] = None

    def search(self, count: int) -> Search:
        """Says where to look for about `count` more messages."""
        lanes = list(islice(self._refillable, max(count // _LEAST_SHARE, 1)))
        lane_limit = min(max(self._deferred[lane] for lane in lanes), count // len(lanes)) if lanes else 0
        # The more that the last scan had to pass over, the further the next one goes.
        new_limit = count + min(2 * self._last_deferred, _LONGEST_SCAN)
        return Search(self.slots, self._cursor, new_limit, lanes, lane_limit, count)

    def choose(self, search: Search, found: Found, count: int, size: int, window: int) -> Choice:
        """Takes up to `count` messages and about `size` bytes. Retries and deferred keys leave room for new ones."""
        choice = Choice([], [])
        share = min(max(window // self._concurrency, _LEAST_SHARE), self._greatest_share)
        taken, size = self._take(found.retries, choice, (count + 1) // 2, size, share)
        self._more = taken < len(found.retries) or taken == search.retry_limit
        for lane, rows in found.deferred.items():
            room = count - count // 4 - len(choice.leased)
            if room <= 0 or size <= 0:
                break
            size = self._refill(lane, rows, choice, room, size, complete=len(rows) < search.lane_limit)
        taken, _ = self._take(found.new, choice, count - len(choice.leased), size, share)
        if taken == len(found.new) < search.new_limit:
            self._cursor = found.end
        else:
            self._more = True
            if taken:
                self._cursor = found.new[taken - 1][0]
        self._last_deferred = len(choice.deferred)
        return choice

    def _take(self, rows: list[Pending], choice: Choice, count: int, size: int, share: int) -> tuple[int, int]:
        """Leases or defers rows from the first on. Returns how many, and the bytes left."""
        held, weights, deferred, unit = self.held, self._weights, self._deferred, self._unit
        lease = choice.leased.append
        for index, row in enumerate(rows):
            if count <= 0 or size <= 0:
                return index, size
            message, _, lane, length = row
            if lane is not None:
                weight = weights.get(lane, 0)
                if weight >= share or lane in deferred:
                    deferred.setdefault(lane, share)
                    choice.deferred.append(message)
                    continue
                weights[lane] = weight + 1 + length // unit
            held[message] = row
            lease(message)
            count -= 1
            size -= length
        return len(rows), size

    def _refill(self, lane: int, rows: list[Pending], choice: Choice, count: int, size: int, *, complete: bool) -> int:
        """Leases a lane's deferred rows up to its share. Returns the bytes left."""
        share = self._deferred[lane]
        weight = self._weights.get(lane, 0)
        if not weight:
            # It ran dry, so its handler is quicker than this share allows for.
            share = self._deferred[lane] = min(2 * share, self._greatest_share)
        for row in rows:
            if weight >= share or count <= 0 or size <= 0:
                complete = False
                break
            weight = self._weights[lane] = weight + 1 + row[3] // self._unit
            self.held[row[0]] = row
            choice.leased.append(row[0])
            count -= 1
            size -= row[3]
        del self._refillable[lane]
        if complete:
            del self._deferred[lane]
        elif weight <= share // 2:
            self._refillable[lane] = None
        return size
