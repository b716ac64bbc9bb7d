"""Runs a plain function through a guard: on the caller's thread, or on another if it has a time-out."""

import time
from collections.abc import Awaitable, Callable
from queue import Empty
from threading import TIMEOUT_MAX
from typing import Any

from redrive.errors import ConfigError, GuardError
from redrive.guard.core import GuardCore, Now, error_to_report
from redrive.guard.drivers import threads
from redrive.guard.parts.bulkhead import Bulkhead

Function = Callable[..., Any]
# A try's result or error, and when it ended.
_Outcome = tuple[Any, BaseException | None, float]
# Stands in for the error of a try that has not ended in time. It is never raised.
_TIMED_OUT = TimeoutError()


def guard_sync(core: GuardCore, function: Function, fallback: Callable[[GuardError], Any] | None) -> Function:
    """Wraps a plain function in a guard's parts."""
    has_fallback = fallback is not None
    # This caches the last result type that was not awaitable, since checking every result is measurably slow.
    plain: type | None = None

    def work(args: Any, kwargs: Any, bulkhead: Bulkhead | None, now: Now, began: float) -> _Outcome:
        """Makes one call. It keeps its bulkhead slot until the function ends, even if the caller has timed out."""
        try:
            result, error = function(*args, **kwargs), None
        except BaseException as raised:
            result, error = None, raised
        ended = now()
        if bulkhead is not None:
            bulkhead.release(ended - began)
        return result, error, ended

    def work_within(
        timeout: float, args: Any, kwargs: Any, bulkhead: Bulkhead | None, now: Now, began: float
    ) -> _Outcome:
        try:
            reply = threads.start(work, args, kwargs, bulkhead, now, began)
        except RuntimeError as error:  # The system has no more threads to give.
            if bulkhead is not None:
                bulkhead.release(0.0)
            return None, error, now()
        try:
            return reply.get(timeout=timeout if timeout < TIMEOUT_MAX else None)
        except Empty:
            return None, _TIMED_OUT, now()

    def guarded(*args: Any, **kwargs: Any) -> Any:
        nonlocal plain
        tries = 0
        reported: GuardError | None = None
        while True:
            tries += 1
            plan, now = core.for_thread()
            bulkhead, timeout, began = plan.bulkhead, plan.settings.timeout, now()
            generation = core.admit(plan, began, has_fallback)
            failure: GuardError | None = None

            if not isinstance(generation, int):
                failure, generation = generation, 0
            elif bulkhead is not None and not bulkhead.take(began):
                try:
                    got_slot = bulkhead.wait_sync(timeout)
                except BaseException:
                    core.cancelled(plan, generation)
                    raise
                admitted, began = began, now()
                if not got_slot:
                    failure = core.full(plan, generation, admitted, began, has_fallback)

            if failure is None:
                try:
                    if timeout is None:
                        result, error, ended = work(args, kwargs, bulkhead, now, began)
                    else:
                        result, error, ended = work_within(timeout, args, kwargs, bulkhead, now, began)
                    if error is None and type(result) is not plain:
                        plain = _type_of_plain(result, core)
                except BaseException:
                    core.cancelled(plan, generation)
                    raise

                if error is None:
                    core.succeeded(plan, generation, began, ended)
                    if reported is not None:
                        core.log.recovered(tries, reported)
                    return result
                if error is _TIMED_OUT:
                    failure = core.timed_out(plan, generation, began, ended)
                elif not isinstance(error, Exception):
                    core.cancelled(plan, generation)
                    raise error
                elif (failure := core.failed(plan, generation, error, began, ended)) is None:
                    raise error

            reported = failure if reported is None else error_to_report(reported, failure)
            if (wait := core.retry_wait(failure, tries)) is None:
                break
            time.sleep(wait)

        if not core.falls_back(reported, tries, now, has_fallback) or fallback is None:
            try:
                raise reported
            finally:
                del reported, failure  # Its traceback holds this frame, so they would wait for the garbage collector.
        try:
            return fallback(reported)
        except Exception as raised:
            core.fallback_failed(raised, reported, now())
            raise

    return guarded


def _type_of_plain(result: Any, core: GuardCore) -> type:
    if not isinstance(result, Awaitable):
        return type(result)
    getattr(result, "close", lambda: None)()
    raise ConfigError(
        f"Guard {core.name!r} was given a plain function that returns an awaitable, whose work it cannot protect. "
        "Guard an `async def` that awaits it."
    )
