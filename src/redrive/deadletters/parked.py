"""Matches the keys that are parked with the dead letters that hold them."""

from collections.abc import Mapping
from typing import NamedTuple

from redrive.brokers.records import Letter
from redrive.brokers.shared.parking.formats import hold_id
from redrive.brokers.shared.parking.summary import BlockedLane, ParkingSummary
from redrive.brokers.shared.scratch import IdSet
from redrive.brokers.subscription import Subscription
from redrive.deadletters.missing import MissingLetter, MissingLetters


class KeyState(NamedTuple):
    """What has become of a dead letter's key."""

    # Set while the letter holds its key, together with the epoch time at which it began to.
    hold_id: str | None = None
    since: float | None = None
    # How many messages wait behind the letter.
    parked: int = 0
    # Whether the key has gone on without the letter, so that a replay runs after newer messages.
    overtaken: bool = False
    # False if the consumer's parked keys could not be read. The other fields then say nothing.
    known: bool = True


# For a letter with no key, or of a consumer with no order.
UNORDERED = KeyState()
UNKNOWN = KeyState(known=False)


class ParkedKeys:
    """The keys that were parked at the epoch time `read_at`, by consumer. It notes which letters it is asked about.

    A consumer whose keys could not be read is given with the error in place of its summary.
    """

    def __init__(
        self, consumers: Mapping[str, tuple[Subscription, ParkingSummary | Exception]], read_at: float
    ) -> None:
        self._subscriptions = {name: subscription for name, (subscription, _) in consumers.items()}
        self._blocked = {name: it.blocked for name, (_, it) in consumers.items() if isinstance(it, ParkingSummary)}
        # For each consumer whose keys could not be read, a sentence that says so, and the reason.
        self.unknown = {
            name: f"What is parked for {name} is unknown. {it}"
            for name, (_, it) in consumers.items()
            if isinstance(it, Exception)
        }
        self._read_at = read_at
        self._seen = {name: IdSet() for name in self._blocked}

    def of(self, consumer: str, letter: Letter) -> KeyState:
        """Returns whether a letter holds its key, and how much waits behind it."""
        hold = hold_id(letter.message_id, letter.key)
        if lanes := self.lanes(consumer, hold):
            self._seen[consumer].add(hold)
            return KeyState(hold, *_since_and_count(lanes))
        subscription = self._subscriptions[consumer]
        if subscription.order == "none" or (letter.key is None and subscription.order != "custom"):
            return UNORDERED
        if consumer in self.unknown:
            return UNKNOWN
        # A letter that failed after the keys were read may have a hold that is not among them.
        return KeyState(overtaken=not subscription.parks or (letter.failure.failed_at or 0) < self._read_at)

    def lanes(self, consumer: str, hold: str) -> list[BlockedLane]:
        """Returns the lanes that wait behind a hold, of which there is usually one."""
        return self._blocked.get(consumer, {}).get(hold, [])

    def consumers_with_unseen(self) -> list[str]:
        """Returns the consumers with a hold whose letter `of` has not been asked about."""
        return [name for name, seen in self._seen.items() if len(seen) < len(self._blocked[name])]

    async def unseen(self) -> MissingLetters:
        """Returns the holds of the letters that `of` has not been asked about."""
        return await MissingLetters.collect(
            None if hold in self._seen[consumer] else self.as_missing(consumer, hold)
            for consumer in self.consumers_with_unseen()
            for hold in self._blocked[consumer]
        )

    def as_missing(self, consumer: str, hold: str) -> MissingLetter | None:
        """Describes a hold without its letter, if it holds a key."""
        lanes = self.lanes(consumer, hold)
        return MissingLetter(consumer, hold, lanes[0].id, *_since_and_count(lanes)) if lanes else None


def _since_and_count(lanes: list[BlockedLane]) -> tuple[float, int]:
    return min(lane.since for lane in lanes), sum(lane.count for lane in lanes)
