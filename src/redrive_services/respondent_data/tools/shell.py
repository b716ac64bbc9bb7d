"""What the commands share: their options, running, and printing."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import cyclopts
import msgspec
from cyclopts import Parameter

from redrive import BrokerUnreachable, PublishError, ServiceOptions, Unavailable
from redrive.outbox import Contention
from redrive_services.respondent_data.settings import FirestoreProject, Settings, read_settings
from redrive_services.respondent_data.stores import open_store
from redrive_services.respondent_data.stores.base import Store

T = TypeVar("T")
Broker = Annotated[str | None, Parameter(help="The broker's URL. By default, the service's own.")]
StoreUrl = Annotated[str | None, Parameter(help="The store's URL. By default, the service's own.")]
Seconds = Annotated[float, Parameter(validator=cyclopts.validators.Number(gte=0))]


def settings_for(broker: str | None = None, store: str | None = None) -> Settings:
    """Returns the service's settings, with a command's own broker and store."""
    settings = read_settings(os.environ, ServiceOptions(broker, store))
    if isinstance(settings.store, FirestoreProject):  # The start-up check is the service's own.
        return replace(settings, store=replace(settings.store, check_as=None))
    return settings


def has_routing_keys(settings: Settings) -> bool:
    """Whether the broker has routing keys. Only RabbitMQ does; elsewhere each queue, and the exchange, is a topic."""
    return settings.broker.lower().startswith("amqp")


def run(work: Coroutine[Any, Any, T]) -> T:
    """Runs a command's coroutine, and exits with a plain message if a publish or the store fails."""
    try:
        return asyncio.run(work)
    except BrokerUnreachable:
        raise
    except PublishError as error:
        sys.exit(f"{error} Start the service first, which creates its queues.")
    except (Contention, Unavailable) as error:
        sys.exit(str(error))


def with_store(url: str | None, work: Callable[[Store], Awaitable[T]]) -> T:
    """Runs `work` on the opened store, and returns its result."""

    async def in_store() -> T:
        async with open_store(settings_for(store=url).store) as store:
            return await work(store)

    return run(in_store())


def print_line(value: object) -> None:
    """Prints a value as one line of JSON."""
    print((value if isinstance(value, bytes) else msgspec.json.encode(value)).decode(), flush=True)


def say(text: str) -> None:
    """Prints a remark on standard error."""
    print(text, file=sys.stderr)
