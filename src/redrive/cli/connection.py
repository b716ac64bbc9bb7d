"""The broker, for a command that does one thing and ends."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from redrive.brokers.shared.broker import Broker
from redrive.cli.terminal import remark
from redrive.errors import BrokerUnreachable
from redrive.telemetry.events import Event, Noted, ProblemBegan
from redrive.telemetry.health import Health

# No new try begins after this long.
_TIMEOUT = 2.0
_BETWEEN_TRIES = 0.7


def terminal_health() -> Health:
    """Returns a `Health` that prints the broker's problems as warnings."""

    def emit(event: Event) -> None:
        if isinstance(event, ProblemBegan | Noted):
            remark("Warning", event.text)

    return Health(emit)


@asynccontextmanager
async def connected(broker: Broker) -> AsyncIterator[Broker]:
    """Keeps the broker open during the block. It gives up soon on one that does not answer."""
    try:
        await _open(broker)
        yield broker
    finally:
        await broker.close()


async def _open(broker: Broker) -> None:
    began, tries = time.monotonic(), 1
    while True:
        try:
            return await broker.open()
        except BrokerUnreachable as error:
            cause = str(error).rstrip(".")
            if tries > 1 and time.monotonic() - began > _TIMEOUT:
                raise BrokerUnreachable(f"{cause}. Gave up after {tries} tries.") from None
            if tries == 1:
                remark("Warning", f"{cause}. Trying again.")
        tries += 1
        await asyncio.sleep(_BETWEEN_TRIES)
