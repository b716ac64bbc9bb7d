"""The one way to call a handler: inside its middleware, on the loop or on a thread, until all of its work is done."""

import asyncio
import concurrent.futures
import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

from redrive.brokers.records import Delivery
from redrive.consumer import Consumer
from redrive.current import current_try
from redrive.engine.threads import Threads
from redrive.engine.tries import Try

Call = Callable[[Delivery], Awaitable[Any]]
Middleware = Callable[[Try], AbstractContextManager[object]]


class NeverRan(Exception):
    """The handler returned a generator, so calling it did none of its work."""


def handler_call(consumer: Consumer, threads: Threads, middleware: Sequence[Middleware]) -> Call:
    """What to await for a try. Pass its result to `finish` unless it is `None`. The first middleware is outermost."""
    call: Call = consumer.binding.call if consumer.binding.is_async else _on_a_thread(threads)
    for layer in reversed(middleware):
        call = _inside(layer, call)
    return call


async def finish(returned: object, attempt: Try) -> None:
    """Awaits any work that the handler returned undone, as a decorator that forgets `await` does."""
    while True:
        if inspect.iscoroutine(returned) and attempt.interrupted:
            return returned.close()
        if inspect.isawaitable(returned):
            returned = await returned
        elif isinstance(returned, concurrent.futures.Future):
            returned = await asyncio.wrap_future(returned)
        elif inspect.isgenerator(returned) or inspect.isasyncgen(returned):
            raise NeverRan
        else:
            return None


def _on_a_thread(threads: Threads) -> Call:
    async def call(delivery: Delivery) -> Any:
        attempt = cast(Try, current_try.get())
        attempt.on_thread = True
        try:
            returned, error = await threads.submit(delivery)
        finally:
            attempt.on_thread = False
        if error:
            raise error
        return returned

    return call


def _inside(layer: Middleware, inner: Call) -> Call:
    async def call(delivery: Delivery) -> None:
        attempt = cast(Try, current_try.get())
        with layer(attempt):
            await finish(await inner(delivery), attempt)

    return call
