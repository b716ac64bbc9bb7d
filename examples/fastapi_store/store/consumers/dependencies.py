"""What the handlers ask for."""

from typing import Annotated

from sqlalchemy.ext.asyncio import AsyncSession

from redrive import Depends, Message, Skip
from store.database import inbox, transaction


async def once(message: Message, db: Annotated[AsyncSession, Depends(transaction)]) -> AsyncSession:
    """The handler's transaction, which also marks the message. A repeat finds the mark, and is skipped."""
    if not await inbox.first_time(db, message):
        raise Skip
    return db


Database = Annotated[AsyncSession, Depends(once)]
