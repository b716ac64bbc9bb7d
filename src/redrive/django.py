"""Treats each try in a Django project as Django treats a request, and limits the connections that a process holds.

Django keeps a connection for each thread, and renews it only when a request starts or ends. Nothing here imports Django
unless the program has already configured it.
"""

import asyncio
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import Any

from redrive import forks
from redrive.binding import Reader
from redrive.brokers.records import Delivery
from redrive.consumer import Consumer, DeadLetterHook
from redrive.injection.signatures import is_async

# The plain handlers of a process share this many threads, since PostgreSQL allows only 100 connections by default.
_THREADS = 16
# With a single thread, one slow message would hold up every other key.
_LEAST_THREADS = 2


def fitted_to_django(consumers: Sequence[Consumer]) -> list[Consumer]:
    """Returns the consumers as they are to run. Outside a Django project with a database, they are unchanged."""
    if not _has_django_database():
        return list(consumers)
    shared, all_threads = _SharedThread(), asyncio.Semaphore(_THREADS)
    fitted = []
    for consumer in with_django_concurrency(consumers):
        # A pattern's topics divide its share between them, so that they cannot crowd the other consumers out.
        share = asyncio.Semaphore(consumer.subscription.concurrency)
        fitted.append(_fitted(consumer, shared, (share, all_threads) if _shares_threads(consumer) else ()))
    return fitted


def with_django_concurrency(consumers: Sequence[Consumer]) -> list[Consumer]:
    """In a Django project, divides the threads among the plain consumers that set no `concurrency`."""
    sharing = {it.name for it in consumers if _shares_threads(it)}
    if not (sharing and _has_django_database()):
        return list(consumers)
    share = max(_THREADS // len(sharing), _LEAST_THREADS)
    return [
        replace(it, subscription=replace(it.subscription, concurrency=share)) if it.name in sharing else it
        for it in consumers
    ]


def close_connections() -> None:
    """Closes the Django connections of the calling thread, which would otherwise outlive it."""
    if _has_django_database():
        from django.db import Error, connections

        for connection in connections.all(initialized_only=True):
            # An open transaction is that of a Django test case, whose thread `sync_to_async` has borrowed.
            if not connection.in_atomic_block:
                with suppress(Error):
                    connection.close()


async def close_async_connections() -> None:
    """Closes the Django connections that async handlers share."""
    if _has_django_database():
        from asgiref.sync import sync_to_async

        await sync_to_async(close_connections)()


def _has_django_database() -> bool:
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    if settings is None or not settings.configured:
        return False
    # Django fills an empty DATABASES with its dummy backend.
    engines = {database.get("ENGINE") for database in settings.DATABASES.values()}
    return bool(engines - {None, "", "django.db.backends.dummy"})


def _shares_threads(consumer: Consumer) -> bool:
    return consumer.subscription.has_default_concurrency and not consumer.binding.is_async


def _fitted(consumer: Consumer, shared: "_SharedThread", limits: Sequence[asyncio.Semaphore]) -> Consumer:
    if build := consumer.build:
        return replace(consumer, build=lambda subscription: _fitted(build(subscription), shared, limits))
    binding = consumer.binding
    call = binding.either(shared.around(binding.call), _around_plain(binding.call))
    hooks = [shared.around(hook) if is_async(hook) else _closing_connections(hook) for hook in consumer.on_dead_letter]
    return replace(consumer, binding=replace(binding, call=call), on_dead_letter=hooks, thread_limits=limits)


def _around_plain(call: Reader) -> Reader:
    from django.db import close_old_connections, reset_queries

    def renewing(delivery: Delivery) -> Any:
        reset_queries()
        close_old_connections()
        depth = forks.depth
        try:
            return call(delivery)
        finally:
            if forks.depth == depth:  # A forked child would close its parent's connection.
                close_old_connections()

    return renewing


def _closing_connections(hook: DeadLetterHook) -> DeadLetterHook:
    """Wraps a plain hook so that it closes its connections, since its thread ends with the call."""

    @wraps(hook)
    def closing(*arguments: Any) -> object:
        try:
            return hook(*arguments)
        finally:
            close_connections()

    return closing


class _SharedThread:
    """The one thread on which `sync_to_async`, and so Django's async queries, run for every async handler."""

    def __init__(self) -> None:
        from django.db.backends.signals import connection_created

        self._calls = 0
        # While this is false, async handlers are spared a trip to the thread.
        self._may_be_connected = True
        connection_created.connect(self._connected)

    def around(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps an async function so that the thread's connections are renewed before and after it."""
        from asgiref.sync import sync_to_async

        renew = sync_to_async(self._renew)

        async def counted(*arguments: Any) -> Any:
            self._calls += 1
            try:
                if self._may_be_connected:
                    await renew(is_alone=self._calls == 1)
                return await call(*arguments)
            finally:
                self._calls -= 1

        @wraps(call)
        async def renewing(*arguments: Any) -> Any:
            is_cancelled = False
            try:
                return await counted(*arguments)
            except (asyncio.CancelledError, GeneratorExit):
                is_cancelled = True  # It must not wait for a thread that may be hung.
                raise
            finally:
                if self._may_be_connected and not (self._calls or is_cancelled):
                    await renew(is_alone=True)

        return renewing

    def _connected(self, **_: object) -> None:
        self._may_be_connected = True

    def _renew(self, *, is_alone: bool) -> None:
        from django.db import connections, reset_queries

        reset_queries()
        opened = [it for it in connections.all(initialized_only=True) if it.connection and not it.in_atomic_block]
        for connection in opened:
            # Another handler may be reading from a cursor, so a connection that works is left to the last of them.
            if is_alone or (connection.errors_occurred and not connection.is_usable()):
                connection.close_if_unusable_or_obsolete()
        self._may_be_connected = any(connection.connection for connection in opened)
