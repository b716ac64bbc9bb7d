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


class Deposed(Exception):
    """Another process has become the leader."""


class Store(ABC):
    """Building one does no I/O. Times are seconds since the epoch."""

    @abstractmethod
    async def prepare(self) -> None:
        """Creates what is missing, and refuses a newer format."""

    @abstractmethod
    async def close(self) -> None:
        """Lets go of connections. The store opens them again when next used."""

    def ddl(self) -> list[str]:
        raise ConfigError(_NO_TABLES)

    def sqlalchemy_table(self, metadata: "MetaData") -> "Table":
        raise ConfigError(_NO_TABLES)


class OutboxStore(Store):
    # The longest pause between two looks for new events, and the default length of a lease.
    longest_poll: float
    lease: float

    @abstractmethod
    async def add(self, transaction: Any, events: Sequence[Packed]) -> None:
        """Events of one lane must be fetched in the order in which their transactions commit."""

    @abstractmethod
    def add_sync(self, transaction: Any, events: Sequence[Packed]) -> None: ...

    @abstractmethod
    async def lead(self, term: str, seconds: float) -> bool:
        """Takes the lease if it has run out, or renews it if `term` has it. Zero seconds gives it up."""

    @abstractmethod
    async def oldest(self, state: State, limit: int) -> list[Row]:
        """In order, and not many more than `BATCH_BYTES` of them."""

    @abstractmethod
    async def due(self, now: float, limit: int) -> list[Row]: ...

    @abstractmethod
    async def blocked(self, lanes: Collection[int]) -> set[int]:
        """Those of the lanes that have a deferred, set-aside or discarded event."""

    @abstractmethod
    async def settle(self, term: str, done: Sequence[Row], holds: Sequence[Hold]) -> None:
        """Deletes `done`, having first made ready whatever waited behind them, and applies `holds`.

        Raises `Deposed`, and changes nothing more, once the lease is another's.
        """

    @abstractmethod
    async def decide(self, id: str, state: State) -> bool:
        """Gives a deferred or set-aside event this state and makes it due. False if there is no such event."""

    @abstractmethod
    async def measure(self) -> tuple[int, float | None, int, int]:
        """How many events there are, when the oldest was added, and how many are deferred and set aside."""


class InboxStore(Store):
    @abstractmethod
    async def mark(self, transaction: Any, digest: str, expires: float) -> bool:
        """False if the mark is already there. Of two transactions that make one mark, only one commits it."""

    @abstractmethod
    def mark_sync(self, transaction: Any, digest: str, expires: float) -> bool: ...

    @abstractmethod
    async def prune(self, now: float, limit: int) -> int:
        """Deletes up to `limit` expired marks, and says how many."""
