"""An app for a command that only publishes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from redrive import App, BrokerUnreachable, PublishError

_PATIENCE = 30


@asynccontextmanager
async def sender(name: str, broker: str) -> AsyncIterator[App]:
    """Unlike a service, it gives up on a broker that does not answer."""
    app = App(name)
    try:
        async with asyncio.timeout(_PATIENCE) as limit, app.running(broker):
            limit.reschedule(None)
            yield app
    except PublishError as error:
        raise BrokerUnreachable(f"Not all were confirmed: {error}") from None
    except TimeoutError:
        raise BrokerUnreachable(
            f"The broker did not answer within {_PATIENCE} s, so nothing was sent. Check --broker."
        ) from None
