"""The outbox's own connection to a SQL database, and the parts of SQL that differ between databases."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from redrive.outbox.events import Packed
from redrive.outbox.stores.transactions import Values

Statement = tuple[str, Values]


class Driver(ABC):
    """A connection to one kind of SQL database, with the fragments of SQL that are particular to it."""

    identity: str
    now: str
    # Selects the lane, time, size and payload of new events, once other transactions have done with their lanes.
    new_events: str
    # A table with a `value` for each string of the JSON array in the placeholder `digests`.
    new_digests: str
    # Selects a row if the table that the placeholder `name` names exists.
    find_table: str
    # Selects the `name` of each column of that table.
    list_columns: str
    queue_settings: str

    @abstractmethod
    def values_of(self, events: Sequence[Packed]) -> Values:
        """Returns the values for the placeholders of `new_events`."""

    @abstractmethod
    def among(self, name: str) -> str:
        """Returns SQL that tests the value before it against the list of integers in the placeholder `name`."""

    @abstractmethod
    async def read(self, columns: str, source: str, values: Values) -> list[Sequence[Any]]:
        """Returns the rows of `SELECT columns FROM source`, in no particular order."""

    @abstractmethod
    async def write(self, *statements: Statement) -> int:
        """Runs the statements in one transaction, and returns how many rows the last one changed."""

    @abstractmethod
    async def create(self, statements: Sequence[str]) -> None:
        """Runs DDL in one transaction, and in one process at a time."""

    @abstractmethod
    def comment_on(self, table: str, comment: str) -> list[str]:
        """The DDL that gives a table a comment, where the database has comments."""

    @abstractmethod
    def guard(self, table: str) -> list[str]:
        """The DDL that makes a plain DROP TABLE fail, where the database can do that."""

    @abstractmethod
    async def guard_old_table(self, table: str, comment: str) -> None:
        """Guards and comments a table that has no comment, if this role is allowed to."""

    @abstractmethod
    async def close(self) -> None:
        """Closes the connections. The driver opens them again when it is next used."""
