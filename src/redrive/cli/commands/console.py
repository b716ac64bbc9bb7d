"""`redrive console`."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from cyclopts import Parameter

from redrive.app import App
from redrive.brokers.choose import broker_identity, broker_kind, broker_url
from redrive.cli.commands.explain.ladders import (
    effect_on_order,
    ending_of,
    ladder_record,
    order_of,
    parking_of,
    titled_rules,
)
from redrive.cli.connection import terminal_health
from redrive.cli.loop import run_cancellable
from redrive.cli.parameters import Addresses, BrokerUrl, Options, StateUrl, TargetName
from redrive.cli.target import app_of, load_service
from redrive.cli.terminal import out
from redrive.consumer import Consumer
from redrive.control.fleet import Fleet
from redrive.errors import ConfigError
from redrive.service import Service, ServiceOptions


def console(
    target: TargetName,
    /,
    *,
    broker: BrokerUrl = None,
    state: StateUrl = None,
    option: Options = None,
    at: Addresses = None,
    port: Annotated[int, Parameter(metavar="PORT")] = 0,
) -> None:
    """Watch and control an app, and replay its dead letters, in a browser.

    Args:
        port: The port on 127.0.0.1. By default, any that is free.
    """
    if not 0 <= port <= 65535:
        raise ConfigError(f"--port must be from 0 to 65535; got {port}.")
    service = load_service(target, ServiceOptions(broker, state=state), option)
    with suppress(KeyboardInterrupt):
        run_cancellable(serve_console(app_of(service, target), service, at or (), port))


async def serve_console(app: App, service: Service, addresses: Sequence[str] = (), port: int = 0) -> None:
    """Serves an app's console and prints its link. It runs until it is cancelled."""
    # These need the http extra, which the command's help and its completion must not.
    from redrive.console.api import console_app
    from redrive.console.state import ConsoleState

    # isort: split
    from redrive.cli.running.server import bind, serving  # Last, since it would ask for a smaller extra.

    url, token = broker_url(service.broker), secrets.token_urlsafe(24)
    broker = app.broker(url, service.options, terminal_health(), declare=False, state=service.state)
    broker.refuse_unsupported(consumer.subscription for consumer in app.consumers)
    consumers = [_about(consumer, broker_kind(url)) for consumer in app.consumers]
    about = {"name": app.name, "broker": broker_identity(url), "consumers": consumers}
    console = ConsoleState(Fleet(app.name, url, addresses), broker, app.consumers, about)
    with bind("127.0.0.1", port, "--port") as listener:
        async with console.open() as watching, serving(console_app(console, token), listener):
            out.print(f"The console of {app.name} is at\n")
            out.print(f"  http://127.0.0.1:{listener.getsockname()[1]}/#token={token}\n", soft_wrap=True)
            out.print("Whoever has that link, on this machine, can replay, discard and release. Ctrl-C ends it.")
            await asyncio.shield(watching)


def _about(consumer: Consumer, kind: str) -> dict[str, Any]:
    subscription = consumer.subscription
    return {
        "name": consumer.name,
        "handler": consumer.handler_name,
        "concurrency": subscription.concurrency,
        "timeout": subscription.timeout,
        "order": order_of(subscription),
        "parking": parking_of(subscription),
        "rules": [
            {
                "title": title,
                "fate": ending_of(rule, subscription, kind),
                "order": effect_on_order(rule, subscription)[1],
                **ladder_record(rule),
            }
            for title, rule in titled_rules(consumer)
        ],
    }
