"""What is remembered about a message that has failed in this process and is not settled."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from redrive.brokers.records import Delivery, Shard
from redrive.brokers.shared.parking.lane import ParkedLane

_numbers = itertools.count(1)


@dataclass(slots=True, eq=False)
class HeldRecord:
    """A held message's last error, and when it is tried next."""

    since: float
    # How many tries had begun when it last failed.
    failed_at_try: int
    # The message, or its lane while it is out of memory, or `None` once it is no longer held.
    holder: Delivery | ParkedLane | None
    # Its failed tries in this process. A guard's refusal is not one.
    failures: int = 0
    # Whether a batch handler named it as failed, so that it need not run alone to be told from the others.
    was_named: bool = False
    # The guard that its last error came through.
    guard: str | None = None
    # Whether that guard refused it with an open circuit, so that it waits for the guard to recover.
    waits_for_guard: bool = False
    error_type: str = ""
    error_message: str = ""
    # `None` while its copy is on the way to another destination.
    next_try_at: float | None = None
    # Who asked for it to be dead-lettered while it was out of memory.
    dead_letter_for: str | None = None
    number: int = field(default_factory=_numbers.__next__)

    def id(self, run: str) -> str:
        """What an operator names the message by. `run` tells this process from the others."""
        return f"{run}-{self.number}"

    @property
    def cause(self) -> str:
        """The last error, in one line."""
        return f"{self.error_type}: {self.error_message}".removesuffix(": ")


class HeldInLot(NamedTuple):
    """What stays in memory of a held message that has overflowed into its shard's parking lot."""

    record: HeldRecord
    shard: Shard
    # Its shard and position, as in "orders[3]@120".
    message: str
    tries: int
