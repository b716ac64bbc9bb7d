"""Our own connection to a SQL database, and the few words in which its dialect differs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from redrive.outbox.events import Packed
from redrive.outbox.stores.transactions import Values

Statement = tuple[str, Values]


class Driver(ABC):
    identity: str
    now: str
    # Selects the lane, time, size and payload of new events, once other transactions have done with their lanes.
    new_events: str
    # Keeps two processes from creating one table at once.
    before_creating: tuple[str, ...]
    queue_settings: str

    @abstractmethod
    def values_of(self, events: Sequence[Packed]) -> Values:
        """For `new_events`."""

    @abstractmethod
    def among(self, name: str) -> str:
        """Tests the value before it against the list of integers in the placeholder `name`."""

    @abstractmethod
    async def read(self, columns: str, source: str, values: Values) -> list[Sequence[Any]]:
        """`SELECT columns FROM source`, in no particular order."""

    @abstractmethod
    async def write(self, *statements: Statement) -> int:
        """One transaction. Returns how many rows the first statement changed; if none, it is the only one run."""

    @abstractmethod
    async def create(self, statements: Sequence[str]) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...
