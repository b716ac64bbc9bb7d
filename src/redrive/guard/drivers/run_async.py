"""Runs an async function through a guard, in the caller's own task."""

import asyncio
import inspect
from asyncio import CancelledError, current_task, get_running_loop
from collections.abc import Callable, Coroutine
from typing import Any

from redrive.errors import GuardError
from redrive.guard.core import GuardCore, error_to_report

AsyncFunction = Callable[..., Coroutine[Any, Any, Any]]


def guard_async(
    core: GuardCore, function: AsyncFunction, fallback: Callable[[GuardError], Any] | None
) -> AsyncFunction:
    """Wraps an async function in a guard's parts."""
    has_fallback = fallback is not None

    async def guarded(*args: Any, **kwargs: Any) -> Any:
        loop = get_running_loop()
        tries = 0
        reported: GuardError | None = None
        while True:
            tries += 1
            plan, now, deadlines = core.plan.on_loop.get(loop) or core.register_loop(loop)
            bulkhead, began = plan.bulkhead, now()
            generation = core.admit(plan, began, has_fallback)
            failure: GuardError | None = None

            if not isinstance(generation, int):
                failure, generation = generation, 0
            elif bulkhead is not None and not bulkhead.take(began):
                try:
                    got_slot = await bulkhead.wait(plan.settings.timeout)
                except BaseException:
                    core.cancelled(plan, generation)
                    raise
                admitted, began = began, now()
                if not got_slot:
                    failure = core.full(plan, generation, admitted, began, has_fallback)

            if failure is None:
                task, error, late = None, None, False
                try:
                    call = function(*args, **kwargs)
                    if deadlines is not None and (task := current_task(loop)) is not None:
                        cancellations = task.cancelling()
                        deadlines.watch(call, task, began if now is deadlines.now else deadlines.now())
                    result = await call
                except BaseException as raised:
                    error = raised
                ended = now()
                if bulkhead is not None:
                    bulkhead.release(ended - began)
                if deadlines is not None and task is not None and deadlines.pending.pop(call, None) is None:
                    # The cancellation was ours, unless someone else has asked for one too.
                    late = task.uncancel() <= cancellations or not isinstance(error, CancelledError)

                if late and (error is None or isinstance(error, Exception | CancelledError)):
                    failure = core.timed_out(plan, generation, began, ended)
                    failure.__context__ = error  # Its traceback shows where the call hung.
                elif error is None:
                    core.succeeded(plan, generation, began, ended)
                    if reported is not None:
                        core.log.recovered(tries, reported)
                    return result
                elif not isinstance(error, Exception):
                    core.cancelled(plan, generation)
                    raise error
                elif (failure := core.failed(plan, generation, error, began, ended)) is None:
                    raise error

            reported = failure if reported is None else error_to_report(reported, failure)
            if (wait := core.retry_wait(failure, tries)) is None:
                break
            await asyncio.sleep(wait)

        if not core.falls_back(reported, tries, now, has_fallback) or fallback is None:
            try:
                raise reported
            finally:
                del reported, failure  # Its traceback holds this frame, so they would wait for the garbage collector.
        try:
            result = fallback(reported)
            return await result if inspect.isawaitable(result) else result
        except Exception as raised:
            core.fallback_failed(raised, reported, now())
            raise

    return guarded
