"""The inbox: marks that tell a message's first delivery from its repeats."""

import asyncio
import hashlib
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from redrive.errors import BadMessage, ConfigError, Unavailable
from redrive.message import Message
from redrive.outbox.background import in_background, keep_trying
from redrive.outbox.errors import Contention
from redrive.outbox.events import ID_HEADER
from redrive.outbox.stores import inbox_store
from redrive.telemetry.health import Health
from redrive.values import Duration, seconds

if TYPE_CHECKING:
    from sqlalchemy import MetaData, Table

_PRUNE_EVERY = 60.0
_PRUNE_AT_ONCE = 400


class Inbox:
    """A record of the messages that a consumer has handled, kept in its own transactions.

    `database` is as for `Outbox`. `name` is the consumer's: each name sees each message once.

    A mark lasts for `keep`. `async with inbox:` waits for the database, creates the table, and prunes while open.
    """

    def __init__(
        self, database: Any, name: str, *, keep: Duration = timedelta(days=14), table: str = "redrive_inbox"
    ) -> None:
        self._store = inbox_store(database, table)
        self._table = table
        self._scope = hashlib.sha256(name.encode()).digest()
        self._keep = seconds(keep, "keep")
        if not self._keep:
            raise ConfigError("keep=0 would forget each message at once. Give more than the latest repeat may take.")
        self._open = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            health = Health()
            stack.callback(health.close)
            stack.push_async_callback(self._store.close)
            await keep_trying(health, f"The start of {self._table}", self._store.prepare, (Contention, Unavailable))
            await stack.enter_async_context(in_background(self._keep_pruning(health)))
            self._open = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._open.aclose()

    def ddl(self) -> list[str]:
        """The SQL statements that create the table and `redrive_tables`, for a migration of your own."""
        return self._store.ddl()

    def sqlalchemy_table(self, metadata: "MetaData") -> "Table":
        """Adds the table and `redrive_tables` to `metadata`, so that your own migrations create them."""
        return self._store.sqlalchemy_table(metadata)

    async def first_time(self, transaction: Any, message: Message | str | bytes) -> bool:
        """Marks the message in `transaction`, and returns False if a committed one has already done so.

        Give an id of your own, or a `Message` that came from an outbox.
        """
        return (await self.first_times(transaction, [message]))[0]

    def first_time_sync(self, transaction: Any, message: Message | str | bytes) -> bool:
        """Does what `first_time` does, for Django and the other blocking clients."""
        return self.first_times_sync(transaction, [message])[0]

    async def first_times(self, transaction: Any, messages: Iterable[Message | str | bytes]) -> list[bool]:
        """Marks a batch with one statement, and says of each message whether it is new. A repeat within it is not.

        Leave out the messages that you will name in `BatchFailed`, or their retries would be taken for repeats.
        """
        digests = self._digests(messages)
        marked = await self._store.mark(transaction, *self._marks(digests)) if digests else []
        return _first_of_each(digests, marked)

    def first_times_sync(self, transaction: Any, messages: Iterable[Message | str | bytes]) -> list[bool]:
        """Does what `first_times` does, for Django and the other blocking clients."""
        digests = self._digests(messages)
        marked = self._store.mark_sync(transaction, *self._marks(digests)) if digests else []
        return _first_of_each(digests, marked)

    def _marks(self, digests: list[str]) -> tuple[list[str], float]:
        # Transactions that lock their marks in the same order cannot deadlock on them.
        return sorted(set(digests)), time.time() + self._keep

    def _digests(self, messages: Iterable[Message | str | bytes]) -> list[str]:
        if isinstance(messages, Message | str | bytes):
            raise TypeError("first_times takes a list of messages or ids. For a single one, use first_time.")
        return list(map(self._digest, messages))

    def _digest(self, message: Message | str | bytes) -> str:
        id = message.headers.get(ID_HEADER) if isinstance(message, Message) else message
        if not id:
            raise BadMessage(f"The message has no id. Without an {ID_HEADER} header, give the inbox an id of your own.")
        if not isinstance(id, str | bytes):
            raise TypeError(f"A message's id must be str or bytes, not {type(id).__name__}: convert it with str(...).")
        raw = id.encode(errors="surrogatepass") if isinstance(id, str) else id
        return hashlib.blake2b(raw, key=self._scope, digest_size=16).hexdigest()

    async def _keep_pruning(self, health: Health) -> None:
        subject = f"The pruning of {self._table}"
        while True:
            pruned = await keep_trying(health, subject, lambda: self._store.prune(time.time(), _PRUNE_AT_ONCE))
            await asyncio.sleep(0.005 if pruned == _PRUNE_AT_ONCE else min(_PRUNE_EVERY, self._keep))


def _first_of_each(digests: list[str], marked: list[str]) -> list[bool]:
    new = dict.fromkeys(marked, True)
    return [new.pop(digest, False) for digest in digests]
