"""Commands that watch the events that the service sends."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec

from redrive import App
from redrive.rabbitmq import Exchange, Queue
from redrive_services.common.sending import connected
from redrive_services.respondent_data.domain.events import EXCHANGE, ROUTING_KEYS
from redrive_services.respondent_data.settings import Settings
from redrive_services.respondent_data.tools.shell import (
    Broker,
    Seconds,
    has_routing_keys,
    print_line,
    run,
    say,
    settings_for,
)

_DRAIN_TIMEOUT = 15
_OBSERVER = "respondent-data-observer"
_HOUR_MS = 3_600_000


def show(*, wait: Seconds = 0, broker: Broker = None) -> None:
    """Print the events sent since the last show or flush. On RabbitMQ, the first of these starts the watching.

    Args:
        wait: Seconds to wait for a first event.
    """
    if not run(_observe(settings_for(broker), lambda body: print_line(msgspec.json.format(body, indent=-1)), wait)):
        say("No new events.")


def flush(*, broker: Broker = None) -> None:
    """Forget the events sent so far. Their real consumers still get them."""
    print_line({"flushed": run(_observe(settings_for(broker), lambda _: None, 0))})


async def _observe(settings: Settings, seen: Callable[[bytes], object], wait: float) -> int:
    """Passes on the events sent since the last look, having waited up to `wait` for the first. Returns how many."""
    # The queue goes after an hour unused, so that a forgotten one cannot fill the broker.
    arguments = {"x-expires": _HOUR_MS, "x-dead-letter-exchange": None, "x-dead-letter-routing-key": None}
    bindings = [Exchange(EXCHANGE, routing_key) for routing_key in dict.fromkeys(ROUTING_KEYS.values())]
    source = (
        Queue(_OBSERVER, type="classic", bind=bindings, arguments=arguments) if has_routing_keys(settings) else EXCHANGE
    )
    app, arrived, count = App(_OBSERVER), asyncio.Event(), 0

    @app.consumer(source, order="partition", park_for=0)
    async def note(body: bytes) -> None:
        nonlocal count
        seen(body)
        count += 1
        arrived.set()

    async with connected(app, settings.broker) as runtime:
        with suppress(TimeoutError):
            await asyncio.wait_for(arrived.wait(), wait)
        with suppress(TimeoutError):  # A busy service never stops sending.
            await asyncio.wait_for(runtime.until_idle(), _DRAIN_TIMEOUT)
    return count
