"""Connects a command to the broker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from redrive import App, BrokerUnreachable, PublishError, Runtime

_PATIENCE = 30


@asynccontextmanager
async def connected(app: App, broker: str) -> AsyncIterator[Runtime]:
    """Gives up on a broker that does not answer, where a service would wait."""
    runtime = app.running(broker)
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(_PATIENCE):
                await stack.enter_async_context(runtime)
        except TimeoutError:
            raise BrokerUnreachable(f"The broker did not answer within {_PATIENCE} s. Check --broker.") from None
        yield runtime


@asynccontextmanager
async def sender(name: str, broker: str) -> AsyncIterator[App]:
    """An app that only publishes."""
    try:
        async with connected(app := App(name), broker):
            yield app
    except PublishError as error:
        raise BrokerUnreachable(f"Not all were confirmed: {error}") from None
