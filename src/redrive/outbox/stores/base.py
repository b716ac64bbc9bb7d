"""What the relay and the inbox need from a database. Stores keep rows; they decide nothing."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from redrive.errors import ConfigError
from redrive.outbox.events import Hold, Packed, Row, State

if TYPE_CHECKING:
    from sqlalchemy import MetaData, Table

_NO_TABLES = "Only SQLite and PostgreSQL have tables to create. Firestore needs no migration."
VERSION = 1
BATCH_BYTES = 8 * 2**20


class LeaseLost(Exception):
    """Another process has become the leader."""


class Store(ABC):
    """One table or collection of redrive's. Building one does no I/O, and its times are epoch seconds."""

    @abstractmethod
    async def prepare(self) -> None:
        """Creates what is missing, and refuses a newer format."""

    @abstractmethod
    async def close(self) -> None:
        """Lets go of connections. The store opens them again when next used."""

    def ddl(self) -> list[str]:
        """Returns the SQL statements that create the tables."""
        raise ConfigError(_NO_TABLES)

    def sqlalchemy_table(self, metadata: "MetaData") -> "Table":
        """Adds the tables to `metadata`, and returns this store's own."""
        raise ConfigError(_NO_TABLES)


class OutboxStore(Store):
    """A store of unsent events, and of their relay's lease."""

    # The longest pause between two looks for new events, and the default length of a lease.
    longest_poll: float
    lease: float

    @abstractmethod
    async def add(self, transaction: Any, events: Sequence[Packed]) -> None:
        """Adds events in the user's transaction. A lane's events must be fetched in the order of their commits."""

    @abstractmethod
    def add_sync(self, transaction: Any, events: Sequence[Packed]) -> None:
        """Does what `add` does, with a blocking client."""

    @abstractmethod
    async def lead(self, term: str, seconds: float) -> bool:
        """Takes the lease if it has run out, or renews it if `term` has it. Zero seconds gives it up."""

    @abstractmethod
    async def oldest(self, state: State, limit: int) -> list[Row]:
        """Returns the oldest events in this state, in order, and not many more than `BATCH_BYTES` of them."""

    @abstractmethod
    async def due(self, now: float, limit: int) -> list[Row]:
        """Returns the events whose time to be retried or discarded has come."""

    @abstractmethod
    async def blocked(self, lanes: Collection[int]) -> set[int]:
        """Those of the lanes that have a deferred, set-aside or discarded event."""

    @abstractmethod
    async def settle(self, term: str, done: Sequence[Row], holds: Sequence[Hold]) -> None:
        """Makes ready whatever waited in the lanes that are freed, then deletes `done` and applies `holds`.

        Raises `LeaseLost`, and changes nothing more, once the lease is another's.
        """

    @abstractmethod
    async def decide(self, id: str, state: State) -> bool:
        """Gives a deferred or set-aside event this state and makes it due. False if there is no such event."""

    @abstractmethod
    async def measure(self) -> tuple[int, float | None, int, int]:
        """How many events there are, when the oldest was added, and how many are deferred and set aside."""


class InboxStore(Store):
    """A store of the marks of handled messages."""

    @abstractmethod
    async def mark(self, transaction: Any, digests: Sequence[str], expires: float) -> list[str]:
        """Adds marks in the user's transaction, and returns the digests of those that were not there.

        Of two transactions that make one mark, only one commits it.
        """

    @abstractmethod
    def mark_sync(self, transaction: Any, digests: Sequence[str], expires: float) -> list[str]:
        """Does what `mark` does, with a blocking client."""

    @abstractmethod
    async def prune(self, now: float, limit: int) -> int:
        """Deletes up to `limit` expired marks, and says how many."""
