"""Records each call of a handler, and puts injected faults in its way."""

import asyncio
import inspect
import itertools
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any, Literal

from redrive.brokers.records import Delivery
from redrive.consumer import Consumer
from redrive.current import current_try
from redrive.errors import Skip
from redrive.testing.faults import Fault
from redrive.testing.loop import block_on


@dataclass(slots=True)
class Try:
    """One call of a handler, or one message's share in a call of a batch handler. Times are the kit's, in seconds."""

    at: float
    source: str
    group: str
    member: str
    # The shard and position, as in the logs: "orders[3]@120".
    message: str
    key: bytes | None
    body: bytes | None
    attempt: int
    # A time-out, a shutdown or a rebalance cancels a try. It is "killed" when its process is.
    outcome: Literal["running", "succeeded", "skipped", "failed", "cancelled", "killed"] = "running"
    error: BaseException | None = None
    ended_at: float | None = None
    # The messages of one batch share this number.
    call: int = 0


@dataclass(frozen=True, slots=True)
class Injection:
    """A fault, the tries that it applies to, and what it does to them."""

    fault: Fault
    applies: Callable[[Try], object]
    # This makes the coroutine that runs in the handler's place.
    act: Callable[[], Coroutine[Any, Any, object]]


class TryLog:
    """The record of every try in a kit, and the faults that are injected into them."""

    def __init__(self, now: Callable[[], float], on_mistake: Callable[[Exception], None]) -> None:
        self.tries: list[Try] = []
        self.injections: list[Injection] = []
        self._calls = itertools.count(1)
        self._now = now
        self._on_mistake = on_mistake

    def watching(self, consumer: Consumer, member: str) -> Consumer:
        """Returns a copy of the consumer whose calls are recorded, and meet the injected faults."""
        if build := consumer.build:
            return replace(consumer, build=lambda subscription: self.watching(build(subscription), member))
        call = consumer.binding.call

        def begin(given: Any) -> list[Try]:
            deliveries, number = given if consumer.subscription.batch else [given], next(self._calls)
            return [self._begin(consumer, member, each, number) for each in deliveries]

        async def call_async(given: Any) -> object:
            attempts = begin(given)
            return await self._finish(attempts, lambda: self._injected(attempts) or call(given))

        def call_plain(given: Any) -> Any:
            attempts = begin(given)
            try:
                returned = block_on(injected) if (injected := self._injected(attempts)) else call(given)
            except BaseException as error:
                self._end(attempts, error)
                raise
            # A plain decorator around an `async def` returns its coroutine, which the engine then awaits.
            if inspect.isawaitable(returned):
                return self._finish(attempts, lambda: returned)
            self._end(attempts, None)
            return returned

        binding = replace(consumer.binding, call=consumer.binding.either(call_async, call_plain))
        return replace(consumer, binding=binding)

    def killed(self, member: str) -> None:
        """Marks the member's running tries as killed."""
        for attempt in self.tries:
            if attempt.outcome == "running" and attempt.member == member:
                attempt.outcome, attempt.ended_at = "killed", self._now()

    def _injected(self, attempts: list[Try]) -> Coroutine[Any, Any, object] | None:
        for found in self.injections:
            try:
                if found.fault.active and any(map(found.applies, attempts)) and found.fault.strike():
                    return found.act()
            # This is a mistake in the test, which must not pass for a failure of the handler.
            except Exception as mistake:
                found.fault.end()
                self._on_mistake(mistake)
        return None

    def _begin(self, consumer: Consumer, member: str, delivery: Delivery, call: int) -> Try:
        subscription = consumer.subscription
        about = subscription.name, subscription.group, member, repr(delivery)
        attempt = Try(self._now(), *about, delivery.key, delivery.body, delivery.tries.failed + 1, call=call)
        self.tries.append(attempt)
        return attempt

    async def _finish(self, attempts: list[Try], work: Callable[[], Awaitable[object]]) -> object:
        try:
            returned = await work()
            while inspect.isawaitable(returned):
                returned = await returned
        except BaseException as error:
            self._end(attempts, error)
            raise
        self._end(attempts, None)
        return returned

    def _end(self, attempts: list[Try], error: BaseException | None) -> None:
        named = getattr(current_try.get(), "named", None)
        for place, attempt in enumerate(attempts):
            self._end_one(attempt, error or (named and named.errors.get(place)))
            # Such a batch is split and runs again.
            if isinstance(error, Skip) and len(attempts) > 1 and attempt.outcome == "skipped":
                attempt.outcome = "failed"

    def _end_one(self, attempt: Try, error: BaseException | None) -> None:
        if attempt.outcome != "running":
            return
        attempt.ended_at = self._now()
        match error:
            case None:
                attempt.outcome = "succeeded"
            case Skip():
                attempt.outcome = "skipped"
            case asyncio.CancelledError():
                attempt.outcome = "cancelled"
            case _:
                attempt.outcome, attempt.error = "failed", error
