"""What the broker needs from a database, and how it waits while one is out of use."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

from redrive.brokers.port import Lease, Log, TransportSettings
from redrive.brokers.sql.operations import Append, Changes, Found, Holder, Loaded, Row, Search
from redrive.brokers.sql.options import Options
from redrive.errors import BrokerUnreachable, ConfigError

T = TypeVar("T")

# These are the signals that processes send one another. Several may arrive joined together.
NEW_MESSAGES = b"m"
GROUP_CHANGED = b"g"
EVICTED = b"x"

HOW_TO_CREATE = "Check the URL, or create the broker with `redrive topology TARGET apply`."
# These bound one call of `Database.read_rows`.
READ_COUNT = 1000
READ_BYTES = 4 * 2**20

_RETRY_WAIT = 0.25
# This is longer than a failing write takes to fail again, so that one outage is reported once.
_RECOVERED_AFTER = 2.5


class DiskFull(BrokerUnreachable):
    """The database has no room for a write."""


class Presence(Protocol):
    """A member's sign of life, and its way to receive signals. A thread keeps it up while the event loop is blocked."""

    name: str

    @property
    def receives_signals(self) -> bool:
        """Where this is false, the member has to poll."""

    def listen(self, on_signal: Callable[[bytes], None]) -> None:
        """Has signals passed to the function, on the event loop."""

    async def expel_dead(self, leases: Mapping[str, float]) -> Sequence[str]:
        """Returns those of the named presences that have died or outlasted their lease. They get `EVICTED`."""

    async def close(self) -> None:
        """Ends the presence. It never raises."""


class Database(ABC):
    """A connection to the broker's tables. Methods raise `BrokerUnreachable` if waiting may help, or `ConfigError`.

    Shared code writes SQL that both databases accept, with `$1` for a parameter and SQLite's names for the tables.
    """

    # What health checks call it.
    subject: ClassVar[str]

    def __init__(self, settings: TransportSettings, options: Options) -> None:
        self.settings = settings
        self.options = options
        self.clock = settings.clock
        self._failed_at = -math.inf
        self._recovery: asyncio.Task[None] | None = None

    @abstractmethod
    async def connect(self) -> None:
        """Checks the tables' format, after creating them if they are missing and it may."""

    @abstractmethod
    async def disconnect(self) -> None:
        """Closes the connection. It never raises."""

    @abstractmethod
    async def query(self, statement: str, *arguments: object) -> list[Any]:
        """Runs one statement, and returns its rows."""

    @abstractmethod
    async def transact(self, *statements: str, slow: bool = False) -> None:
        """Runs the statements as one transaction, while no other such runs. Only numbers may be written into them."""

    @abstractmethod
    async def now(self) -> float:
        """The epoch time by the clock that stamps the rows."""

    @abstractmethod
    async def append(self, batches: Sequence[Append]) -> None:
        """Commits the batches, and wakes their consumers. A topic's offsets become visible in rising order."""

    @abstractmethod
    async def search(self, holder: Holder, search: Search) -> Found:
        """Lists pending messages that the member does not hold yet."""

    @abstractmethod
    async def load(self, holder: Holder, messages: list[int]) -> Loaded:
        """Reads messages that the member has leased, in the order given. It leaves out any that others have taken."""

    @abstractmethod
    async def save(self, holder: Holder, changes: Changes) -> bool:
        """Commits the changes, or returns false if the member has been evicted.

        A member that ends cleanly releases what it holds. So a row that is taken from another counts an unclean end.
        """

    @abstractmethod
    async def backlog(self, queue: int) -> int:
        """How many messages are pending, from counters."""

    @abstractmethod
    async def read_rows(self, after: int, last: int, sender: int) -> Sequence[Row]:
        """The next batch of a topic's rows. Those of other senders are left out."""

    @abstractmethod
    async def open_presence(self, queue: int) -> Presence:
        """Makes a presence for a new member of the queue's group."""

    @abstractmethod
    async def any_alive(self, presences: Sequence[str]) -> bool:
        """Whether any of the named presences seems to be running."""

    @abstractmethod
    async def announce(self, queue: int) -> None:
        """Sends `GROUP_CHANGED` to the queue's members."""

    @abstractmethod
    async def lease(self, log: Log) -> Lease | None:
        """As `Store.lease`, for a log that exists."""

    async def close(self) -> None:
        """Stops waiting for a recovery, and disconnects."""
        if self._recovery:
            self._recovery.cancel()
        await self.disconnect()

    async def retrying(self, operation: Callable[..., Awaitable[T]], *arguments: Any, deadline: float = math.inf) -> T:
        """Repeats the operation through an outage, until the monotonic `deadline`. Readiness fails meanwhile."""
        while True:
            try:
                return await operation(*arguments)
            except BrokerUnreachable as error:
                self._failed_at = self.clock.now()
                self.settings.health.report(self.subject, str(error))
                if not self._recovery or self._recovery.done():
                    self._recovery = asyncio.create_task(self._await_recovery())
                if self._failed_at >= deadline:
                    raise
            await asyncio.sleep(_RETRY_WAIT)

    async def _await_recovery(self) -> None:
        """Tries a write of its own, since whatever failed may have given up."""
        while True:
            await asyncio.sleep(_RETRY_WAIT)
            if self.clock.now() - self._failed_at < _RECOVERED_AFTER:
                continue
            failed_at = self._failed_at
            try:
                await self.query("UPDATE redrive_broker SET probes = probes + 1")
            except (BrokerUnreachable, ConfigError):
                self._failed_at = self.clock.now()
            if self._failed_at == failed_at:
                self.settings.health.clear(self.subject)
                return
