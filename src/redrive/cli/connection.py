"""The broker, for a command that does one thing and ends."""

import asyncio
import copy
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar

from cyclopts import Parameter

from redrive.app import App
from redrive.brokers.shared.broker import Broker
from redrive.cli.loop import run_cancellable
from redrive.cli.parameters import BrokerUrl, Options, StateUrl
from redrive.cli.target import app_of, load_service
from redrive.cli.terminal import remark
from redrive.errors import BrokerUnreachable
from redrive.patterns.matching import resolve
from redrive.service import Service, ServiceOptions
from redrive.telemetry.events import Event, Noted, ProblemBegan
from redrive.telemetry.health import Health

# No new try begins after this long.
_TIMEOUT = 2.0
_BETWEEN_TRIES = 0.7
_T = TypeVar("_T")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class BrokerOptions:
    """The options that say which broker the app runs on."""

    broker: BrokerUrl = None
    state: StateUrl = None
    option: Options = None


DEFAULT_BROKER = BrokerOptions()


def with_broker(target: str, where: BrokerOptions, work: Callable[[App, Broker], Awaitable[_T]]) -> _T:
    """Runs `work` with the target's app and its open broker. The app has a consumer for each topic of a pattern."""
    service = load_service(target, ServiceOptions(where.broker, state=where.state), where.option)
    app = app_of(service, target)

    async def run() -> _T:
        broker = broker_of(app, service)
        broker.refuse_unsupported(consumer.subscription for consumer in app.consumers)
        async with connected(broker):
            resolved = copy.copy(app)
            resolved.consumers = await resolve(app.consumers, broker)
            return await work(resolved, broker)

    return run_cancellable(run())


def broker_of(app: App, service: Service, *, declare: bool = False) -> Broker:
    """Returns the service's broker, unopened. Its problems are printed, and it creates nothing unless `declare`."""
    return app.broker(service.broker, service.options, terminal_health(), declare=declare, state=service.state)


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
