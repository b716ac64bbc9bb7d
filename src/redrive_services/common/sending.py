"""Connects a command to the broker."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from redrive import App, BrokerUnreachable, PublishError, Runtime

_CONNECT_TIMEOUT = 30


@asynccontextmanager
async def connected(app: App, broker: str) -> AsyncIterator[Runtime]:
    """Runs an app for a command. Unlike a service, it gives up on a broker that does not answer."""
    runtime = app.running(broker)
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                await stack.enter_async_context(runtime)
        except TimeoutError:
            raise BrokerUnreachable(f"The broker did not answer within {_CONNECT_TIMEOUT} s. Check --broker.") from None
        yield runtime


@asynccontextmanager
async def sender(name: str, broker: str, kafka: Mapping[str, str] | None = None) -> AsyncIterator[App]:
    """Runs an app that only publishes. `kafka` holds the client's options, if the broker is Kafka."""
    try:
        async with connected(app := App(name, kafka=kafka), broker):
            yield app
    except PublishError as error:
        raise BrokerUnreachable(f"Not all were confirmed: {error}") from None
