"""What the service needs from a store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from redrive.outbox import Outbox, Outgoing
from redrive_services.respondent_data.domain.linking import Change, Found
from redrive_services.respondent_data.domain.model import Case, Uac

Decide = Callable[[Found], Change]


class Store(ABC):
    """A store of cases and UACs, with an outbox.

    Its failures are `Contention`, `Unavailable` or `BadData`. Ids and hashes must pass `is_key`.

    A write's time is that of its event, in milliseconds. A write older than the document's last one changes nothing.
    """

    outbox: Outbox

    @abstractmethod
    async def case(self, id: str) -> Case | None:
        """Returns the case, or `None` if there is none."""

    @abstractmethod
    async def cases_at(self, uprn: str) -> Sequence[Case]:
        """Returns the cases at an address. It may leave out individuals' cases."""

    @abstractmethod
    async def uac(self, uac_hash: str) -> tuple[Uac | None, Case | None]:
        """Returns the UAC and the case that it points at. Either is `None` if it is not stored."""

    @abstractmethod
    async def put_cases(self, cases: Sequence[tuple[Case, int | None]]) -> None:
        """Stores the cases in order, each with its time. In SQL it stores all or none."""

    @abstractmethod
    async def put_uacs(self, uacs: Sequence[tuple[Uac, int | None]]) -> None:
        """Does the same for UACs. One with no case id keeps the link that is stored."""

    @abstractmethod
    async def announce(self, events: Sequence[Outgoing]) -> None:
        """Adds all the events to the outbox, or none."""

    @abstractmethod
    async def change(self, uprn: str, uac_hash: str | None, decide: Decide) -> Change:
        """Reads, decides and writes in one transaction, alone among those for this address or UAC."""
