"""The worker. It relays the outbox to the broker, and runs the consumers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from redrive import App
from store.consumers import billing, loyalty
from store.database import engine, inbox, outbox


@asynccontextmanager
async def lifespan() -> AsyncIterator[None]:
    try:
        async with outbox.relaying(app), inbox:
            yield
    finally:
        await engine.dispose()


app = App("store", lifespan=lifespan)
app.include(billing.router)
app.include(loyalty.router)
