"""Moves events from a store to the broker. Every process may run one: one leads, and the others stand by."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import Coroutine, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import msgspec

from redrive.app import App
from redrive.errors import Unavailable, Unroutable
from redrive.outbox.background import keep_trying
from redrive.outbox.events import Hold, Row, unpack
from redrive.outbox.stores.base import LeaseLost, OutboxStore
from redrive.policy.backoff import Backoff
from redrive.telemetry.health import Health
from redrive.telemetry.redact import scrub

_Confirmation = Coroutine[Any, Any, None]
_BATCH = 2000
_SHORTEST_POLL = 0.002
# Under load, fewer and fuller rounds leave the writers more of the database.
_SHORTEST_ROUND = 0.025
_DUE_POLL = 0.5
_RETRY_BACKOFF = Backoff(0.5, max=15)
# A key's events go one confirmation at a time. After this long, what has been sent is recorded.
_BATCH_TIMEOUT = 0.5
_LONGEST_ERROR = 500


class Relay:
    """The sender of one outbox's events. It sends only while it holds the outbox's lease."""

    def __init__(self, name: str, store: OutboxStore, app: App, health: Health, lease: float) -> None:
        self._name, self._store, self._app, self._health, self._lease = name, store, app, health, lease
        self._term = uuid.uuid4().hex
        self._leading = False
        self._lease_ends = 0.0
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()
        self._poll = _SHORTEST_POLL
        self._next_due_poll = 0.0
        self._stopping = False
        self._settling = asyncio.Lock()

    def expect_events(self) -> None:
        """Makes the relay poll quickly, because a commit is coming. Any thread may call it."""
        slow, self._poll = self._poll > 2 * _SHORTEST_POLL, _SHORTEST_POLL
        if slow:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._woken.set)

    def stop_when_empty(self) -> None:
        """Makes `run` return once no event is ready."""
        self._stopping = True
        self._woken.set()

    async def keep_lease(self) -> None:
        """Keeps renewing the lease, or trying to take it, until it is cancelled."""
        while True:
            led = self._leading
            self._leading = await keep_trying(self._health, f"The lease of {self._name}", self._claim)
            if self._leading and not led:
                self.expect_events()
            await asyncio.sleep(self._lease / 4)

    async def _claim(self) -> bool:
        # Each term of leadership has a new id, so that a batch from an earlier term can settle nothing.
        self._term = self._term if self._leading else uuid.uuid4().hex
        async with self._settling:  # Claiming and settling both write the lease's row, so they take turns.
            asked = self._loop.time()
            if leading := await self._store.lead(self._term, self._lease):
                self._lease_ends = asked + self._lease
            return leading

    async def resign(self) -> None:
        """Gives the lease up, so that another relay can take over at once."""
        await self._store.lead(self._term, 0)

    async def run(self) -> None:
        """Sends events in rounds while this relay leads, and polls less often while there are none."""
        while True:
            last_round = self._stopping
            self._woken.clear()
            began = self._loop.time()
            if self._leading and await keep_trying(self._health, f"The relay of {self._name}", self._round):
                self._poll = _SHORTEST_POLL
                await asyncio.sleep(began + _SHORTEST_ROUND - self._loop.time())
                continue
            if last_round:
                return
            self._poll = min(self._poll * 2, self._store.longest_poll)
            timer = self._loop.call_later(self._poll, self._woken.set)
            await self._woken.wait()
            timer.cancel()

    async def _round(self) -> bool:
        """Sends one batch and records the result. Returns False if there was nothing to do."""
        store, term = self._store, self._term
        rows = await store.oldest("ready", _BATCH)
        lanes = {row.lane for row in rows if row.lane is not None}
        blocked = await store.blocked(lanes) if lanes else set()
        holds = [Hold(row.id, row.lane, "behind") for row in rows if row.lane in blocked]
        rows = [row for row in rows if row.lane not in blocked]
        if self._loop.time() >= self._next_due_poll:
            due = await store.due(time.time(), _BATCH)
            self._next_due_poll = 0 if due else self._loop.time() + _DUE_POLL
            rows = due + rows
        if not rows and not holds:
            return False
        done = [row for row in rows if row.state == "discarded"]
        sent, failed = await self._send([row for row in rows if row.state != "discarded"])
        freed = {row.lane for row in (*done, *sent)} | {hold.left_lane for hold in failed}
        holds = [hold for hold in holds if hold.lane not in freed]
        # Settling is retried by itself. Otherwise each failure of the store would send the batch again.
        settle = partial(self._settle, term, done + sent, holds + failed)
        await keep_trying(self._health, f"The relay of {self._name}", settle)
        return True

    async def _settle(self, term: str, done: Sequence[Row], holds: Sequence[Hold]) -> None:
        try:
            async with self._settling:
                await self._store.settle(term, done, holds)
        except LeaseLost:
            self._leading = self._leading and term != self._term
            return
        for hold in holds:
            if hold.state == "set_aside":
                text = f"Event {hold.id} of {self._name} can never be sent, and was set aside: {hold.error}"
                self._health.note(text, warning=True)

    async def _send(self, rows: list[Row]) -> tuple[list[Row], list[Hold]]:
        """Publishes rows, and returns those that were confirmed and the holds for those that failed.

        Only one event of a key is in flight, since the broker may refuse it and yet take the next.
        """
        lanes: dict[object, deque[Row]] = {}
        for row in rows:
            lanes.setdefault((row.id,) if row.lane is None else row.lane, deque()).append(row)
        waiting = list(lanes.values())
        sent: list[Row] = []
        failed: list[Hold] = []
        deadline = self._loop.time() + _BATCH_TIMEOUT
        # A process that was frozen past its lease must not send old rows after its successor's newer ones.
        while waiting and self._leading and self._loop.time() < min(deadline, self._lease_ends):
            confirmations = [self._publish(lane[0]) for lane in waiting]
            now = None  # Failures share one time, so that the store can record similar ones together.
            with ExitStack() as unawaited:
                unawaited.callback(_close, confirmations)
                for lane, confirmation in zip(waiting, confirmations, strict=True):
                    try:
                        await confirmation
                    except Exception as error:
                        failed.append(_hold(lane[0], error, now := now or time.time()))
                        lane.clear()
                    else:
                        sent.append(lane.popleft())
            waiting = [lane for lane in waiting if lane]
        if deferred := next((hold for hold in failed if hold.state == "deferred"), None):
            text = f"The broker is not taking some events of {self._name}, which are kept for later. {deferred.error}"
            self._health.report(self.refusals, text, "notice")
        return sent, failed

    @property
    def refusals(self) -> str:
        """The subject under which the broker's refusals are reported to `Health`."""
        return f"The broker's refusal of events of {self._name}"

    def _publish(self, row: Row) -> _Confirmation:
        try:
            payload = unpack(row.payload)
            return self._app.publish(payload.destination(), payload.body, key=payload.key, headers=payload.headers)
        except msgspec.DecodeError:
            return _fail(ValueError("The stored event is unreadable."))
        except RuntimeError as error:  # The app is not running, which is not the event's fault.
            return _fail(Unavailable(str(error)))
        except Exception as error:
            return _fail(error)


async def _fail(error: Exception) -> None:
    raise error


def _close(confirmations: Sequence[_Confirmation]) -> None:
    for confirmation in confirmations:
        confirmation.close()


def _hold(row: Row, error: BaseException, now: float) -> Hold:
    text = scrub(f"{type(error).__name__}: {error}")[:_LONGEST_ERROR].replace("\0", "")
    if isinstance(error, Unavailable):
        due = now + _RETRY_BACKOFF.delay(row.tries + 1)
        if isinstance(error, Unroutable) and not unpack(row.payload).unroutable_holds_key:
            return Hold(row.id, None, "deferred", row.tries + 1, due, text, left_lane=row.lane)
        return Hold(row.id, row.lane, "deferred", row.tries + 1, due, text)
    return Hold(row.id, row.lane, "set_aside", row.tries + 1, None, text)
