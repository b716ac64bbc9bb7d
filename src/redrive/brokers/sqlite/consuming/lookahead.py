"""Decides which pending messages to lease and which to pass over. No I/O.

A cursor moves along the source once. A message whose key already has its share is parked, as is every later one of
that key, until the key's parked messages have been leased in order through an index.
"""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from redrive.brokers.sqlite.consuming.reading import Found, Row, Search
from redrive.brokers.sqlite.schema import SLOTS, TOPIC_SPAN
from redrive.brokers.subscription import Subscription

_LEAST_SHARE = 8
_GREATEST_SHARE = 2048
_LONGEST_SCAN = 10_000


class Choice(NamedTuple):
    leased: list[int]
    parked: list[int]


class LookAhead:
    def __init__(self, subscription: Subscription, topic: int) -> None:
        # No key holds more than a sixteenth of either bound. A message weighs more for each `_unit` of its size.
        self._greatest_share = min(max(subscription.max_messages // 16, 1), _GREATEST_SHARE)
        self._unit = max(subscription.max_bytes // 16 // self._greatest_share, 1)
        self._concurrency = subscription.concurrency
        self._start = self._cursor = topic * TOPIC_SPAN
        self.slots = 0
        # Changes with the slots, which makes a search that is under way stale.
        self.generation = 0
        self.held: dict[int, Row] = {}
        self._weights: dict[int, int] = {}
        # The lanes that have parked messages, with their shares, and those of them that have room again.
        self._parked: dict[int, int] = {}
        self._hungry: dict[int, None] = {}
        self._last_parked = 0
        # Whether the last search left messages behind.
        self._more = False

    @property
    def has_more(self) -> bool:
        return self._more or bool(self._hungry)

    def add_slots(self, slots: int) -> None:
        """Starts again from the top, since the cursor has passed their messages."""
        self.slots |= slots
        self.generation += 1
        self._cursor = self._start
        self._parked.clear()
        self._hungry.clear()
        self._more = True

    def drop_slots(self, slots: int) -> None:
        self.slots &= ~slots
        self.generation += 1
        for lane in [lane for lane in self._parked if slots >> lane % SLOTS & 1]:
            del self._parked[lane]
            self._hungry.pop(lane, None)

    def held_in(self, slots: int) -> list[int]:
        return [message for message, slot, _, _ in self.held.values() if slots >> slot & 1]

    def let_go(self, messages: Collection[int]) -> None:
        held, weights, parked, unit = self.held, self._weights, self._parked, self._unit
        for message in messages:
            row = held.pop(message, None)
            if row is None or (lane := row[2]) is None:
                continue
            if weight := weights[lane] - 1 - row[3] // unit:
                weights[lane] = weight
            else:
                del weights[lane]
            if lane in parked and weight <= parked[lane] // 2:
                self._hungry[lane] = None

    def search(self, count: int, now: float) -> Search:
        lanes = list(islice(self._hungry, max(count // _LEAST_SHARE, 1)))
        lane_limit = min(max(self._parked[lane] for lane in lanes), count // len(lanes)) if lanes else 0
        # The more that the last scan had to pass over, the further the next one goes.
        new_limit = count + min(2 * self._last_parked, _LONGEST_SCAN)
        return Search(self.slots, self._cursor, new_limit, lanes, lane_limit, count, now)

    def choose(self, search: Search, found: Found, count: int, size: int, window: int) -> Choice:
        """Takes up to `count` messages and about `size` bytes. Retries and parked keys leave room for what follows."""
        choice = Choice([], [])
        share = min(max(window // self._concurrency, _LEAST_SHARE), self._greatest_share)
        taken, size = self._take(found.retries, choice, (count + 1) // 2, size, share)
        self._more = taken < len(found.retries) or taken == search.retry_limit
        for lane, rows in found.parked.items():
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
        self._last_parked = len(choice.parked)
        return choice

    def _take(self, rows: list[Row], choice: Choice, count: int, size: int, share: int) -> tuple[int, int]:
        """Leases or parks rows from the first on. Returns how many, and the bytes left."""
        held, weights, parked, unit = self.held, self._weights, self._parked, self._unit
        lease = choice.leased.append
        for index, row in enumerate(rows):
            if count <= 0 or size <= 0:
                return index, size
            message, _, lane, length = row
            if lane is not None:
                weight = weights.get(lane, 0)
                if weight >= share or lane in parked:
                    parked.setdefault(lane, share)
                    choice.parked.append(message)
                    continue
                weights[lane] = weight + 1 + length // unit
            held[message] = row
            lease(message)
            count -= 1
            size -= length
        return len(rows), size

    def _refill(self, lane: int, rows: list[Row], choice: Choice, count: int, size: int, *, complete: bool) -> int:
        """Leases a lane's parked rows up to its share. Returns the bytes left."""
        share = self._parked[lane]
        weight = self._weights.get(lane, 0)
        if not weight:
            # It ran dry, so its handler is quicker than this share allows for.
            share = self._parked[lane] = min(2 * share, self._greatest_share)
        for row in rows:
            if weight >= share or count <= 0 or size <= 0:
                complete = False
                break
            weight = self._weights[lane] = weight + 1 + row[3] // self._unit
            self.held[row[0]] = row
            choice.leased.append(row[0])
            count -= 1
            size -= row[3]
        del self._hungry[lane]
        if complete:
            del self._parked[lane]
        elif weight <= share // 2:
            self._hungry[lane] = None
        return size
