"""Runs a plain function through a gate: on the caller's thread, or on another if it has a time-out."""

import contextvars
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

from redrive.errors import ConfigError, GuardError
from redrive.guard.drivers import threads
from redrive.guard.gate import Gate, Now, Plan, worth_reporting
from redrive.guard.parts.bulkhead import Bulkhead

Function = Callable[..., Any]


class _Work:
    """One try. It holds its bulkhead slot until the function really ends, whether or not anyone still waits."""

    __slots__ = ("_args", "_bulkhead", "_function", "_kwargs", "_now", "began", "error", "result")

    def __init__(self, function: Function, args: Any, kwargs: Any, bulkhead: Bulkhead | None, now: Now) -> None:
        self._function, self._args, self._kwargs, self._bulkhead, self._now = function, args, kwargs, bulkhead, now
        self.began = now()
        self.result: Any = None
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            self.result = self._function(*self._args, **self._kwargs)
        except BaseException as error:
            self.error = error
        self._release()

    def run_within(self, timeout: float) -> bool:
        """Returns whether it ended in time."""
        context, unfinished = contextvars.copy_context(), threading.Lock()
        unfinished.acquire()

        def job() -> Callable[[], None]:
            context.run(self.run)
            return unfinished.release

        try:
            threads.start(job)
        except RuntimeError as error:  # The system has no more threads to give.
            self.error = error
            self._release()
            return True
        return unfinished.acquire(timeout=min(timeout, threading.TIMEOUT_MAX))

    def _release(self) -> None:
        if self._bulkhead is not None:
            self._bulkhead.release(self._now() - self.began)


def guard_sync(gate: Gate, function: Function, fallback: Callable[[GuardError], Any] | None) -> Function:
    has_fallback = fallback is not None

    def try_once(plan: Plan, now: Now, args: Any, kwargs: Any) -> _Work | GuardError:
        bulkhead, timeout, admitted = plan.bulkhead, plan.settings.timeout, now()
        ticket = gate.admit(plan, admitted, has_fallback)
        if not isinstance(ticket, int):
            return ticket
        try:
            if bulkhead is not None and not (bulkhead.take(admitted) or bulkhead.wait_sync(timeout)):
                return gate.full(plan, ticket, admitted, now(), has_fallback)
            work = _Work(function, args, kwargs, bulkhead, now)
            if timeout is None:
                work.run()
            elif not work.run_within(timeout):
                return gate.timed_out(plan, ticket, work.began, now())
            if work.error is not None and not isinstance(work.error, Exception):
                raise work.error
            if isinstance(work.result, Awaitable):
                raise _not_async(gate, work.result)
        except BaseException:
            gate.cancelled(plan, ticket)
            raise
        if work.error is None:
            gate.succeeded(plan, ticket, work.began, now())
            return work
        if (failure := gate.failed(plan, ticket, work.error, work.began, now())) is None:
            raise work.error
        return failure

    def guarded(*args: Any, **kwargs: Any) -> Any:
        tries = 0
        reported: GuardError | None = None
        while True:
            tries += 1
            plan, now = gate.for_thread()
            outcome = try_once(plan, now, args, kwargs)
            if isinstance(outcome, _Work):
                if reported is not None:
                    gate.journal.recovered(tries, reported)
                return outcome.result
            reported = outcome if reported is None else worth_reporting(reported, outcome)
            if (wait := gate.retry_wait(outcome, tries)) is None:
                break
            time.sleep(wait)

        if not gate.falls_back(reported, tries, now, has_fallback) or fallback is None:
            try:
                raise reported
            finally:
                del reported, outcome  # Its traceback holds this frame, so they would wait for the garbage collector.
        try:
            return fallback(reported)
        except Exception as raised:
            gate.fallback_failed(raised, reported, now())
            raise

    return guarded


def _not_async(gate: Gate, awaitable: Any) -> ConfigError:
    getattr(awaitable, "close", lambda: None)()
    return ConfigError(
        f"Guard {gate.name!r} was given a plain function that returns an awaitable, whose work it cannot protect. "
        "Guard an `async def` that awaits it."
    )
