"""The database, which the API and the worker share."""

import os
from collections.abc import AsyncIterator

from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine

from redrive.outbox import Inbox, Outbox

DATABASE_URL = os.environ["DATABASE_URL"]
# No consumer runs more handlers at once than this, so none waits for a connection.
CONCURRENCY = 8

# An error's text is logged, so it must not quote the values of its statement.
engine = create_async_engine(
    DATABASE_URL, pool_size=CONCURRENCY, max_overflow=CONCURRENCY, pool_pre_ping=True, hide_parameters=True
)
sessions = async_sessionmaker(engine)
outbox = Outbox(DATABASE_URL)
inbox = Inbox(DATABASE_URL, "store")


async def transaction() -> AsyncIterator[AsyncSession]:
    """A dependency for routes and handlers alike. It commits if they return, and rolls back if they raise."""
    async with sessions.begin() as session:
        yield session
