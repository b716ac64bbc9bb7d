"""The one way to call a handler: inside its middleware, on the loop or on a thread, until all of its work is done."""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, contextmanager
from functools import partial
from typing import Any, cast

from redrive.brokers.records import Delivery
from redrive.consumer import Consumer
from redrive.current import current_try
from redrive.engine.context import EngineContext
from redrive.engine.threads import Outcome, Threads
from redrive.engine.tries import Try
from redrive.errors import BatchFailed
from redrive.injection.finishing import finish

Call = Callable[[Delivery], Awaitable[Any]]
Middleware = Callable[[Try], AbstractContextManager[object]]


def handler_call(
    consumer: Consumer, context: EngineContext, threads: Threads[Delivery], middleware: Sequence[Middleware]
) -> Call:
    """What to await for a try. Pass its result to `finish` unless it is `None`. The first middleware is outermost."""
    binding = consumer.binding
    threaded = _on_a_shared_thread(consumer, context) if consumer.thread_limits else _on_a_thread(threads.submit)
    call: Call = binding.either(binding.call, threaded)
    for layer in reversed([*middleware, *([_raising_named] if consumer.subscription.batch else [])]):
        call = _inside(layer, call)
    return call


def _on_a_thread(submit: Callable[[Delivery], Awaitable[Outcome]]) -> Call:
    async def call(delivery: Delivery) -> Any:
        attempt = cast(Try, current_try.get())
        attempt.on_thread = True
        try:
            returned, error = await submit(delivery)
        finally:
            attempt.on_thread = False
        if error:
            raise error
        return returned

    return call


def _on_a_shared_thread(consumer: Consumer, context: EngineContext) -> Call:
    threaded = _on_a_thread(lambda delivery: context.shared_threads.submit(partial(consumer.binding.call, delivery)))

    async def call(delivery: Delivery) -> Any:
        attempt = cast(Try, current_try.get())
        async with AsyncExitStack() as held:
            # The wait for a thread is not the handler's time, so it cannot make the try time out.
            attempt.began = math.inf
            try:
                for limit in consumer.thread_limits:
                    await held.enter_async_context(limit)
            finally:
                attempt.began = context.clock.now()
            return await threaded(delivery)

    return call


@contextmanager
def _raising_named(attempt: Try) -> Iterator[None]:
    """Ends a batch's try with the `BatchFailed` that its handler raised, now that its dependencies have committed."""
    try:
        yield
    except BatchFailed as failed:  # It came from work that the handler returned undone, or from a dependency.
        raise RuntimeError("BatchFailed must be raised by the batch handler itself.") from failed
    if attempt.named:
        raise attempt.named


def _inside(layer: Middleware, inner: Call) -> Call:
    async def call(delivery: Delivery) -> None:
        attempt = cast(Try, current_try.get())
        with layer(attempt):
            await finish(await inner(delivery), attempt)

    return call
