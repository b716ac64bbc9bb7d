"""This process's outboxes, as an operator sees them and acts on them."""

import asyncio
import sys
import time
from contextlib import suppress
from typing import Any

from redrive.control.protocol import Answer, OutboxState, Request, StuckEvent
from redrive.errors import ConfigError, Unavailable
from redrive.telemetry.logs import logger, printable
from redrive.telemetry.redact import scrub

_EVENTS_SHOWN = 50
# A database that takes longer than this does not answer.
_TIMEOUT = 3.0


class Outboxes:
    """Reports the outboxes without waiting for their databases. One that is down keeps its last known stuck events."""

    def __init__(self) -> None:
        self._stuck: dict[Any, list[StuckEvent]] = {}
        self._listing: asyncio.Task[None] | None = None

    def report(self, answer: Answer) -> None:
        """Adds each outbox's figures and stuck events to the answer, and has the events listed again for the next."""
        troubled = []
        for outbox in _live_outboxes():
            latest, asked_at = outbox.latest, outbox.counting_since
            is_known = asked_at is None or time.monotonic() - asked_at < _TIMEOUT
            figures = (latest.depth, latest.oldest_age, latest.deferred, latest.set_aside)
            answer.outboxes.append(OutboxState(outbox.name, *figures, reachable=is_known))
            if latest.deferred or latest.set_aside:
                troubled.append(outbox)
        self._stuck = {outbox: self._stuck.get(outbox, []) for outbox in troubled}
        answer.events = [event for events in self._stuck.values() for event in events]
        if troubled and (self._listing is None or self._listing.done()):
            self._listing = asyncio.create_task(self._list_all(troubled))

    async def carry_out(self, request: Request, answer: Answer) -> None:
        """Retries or discards the events that an order names, and says in the answer what came of it."""
        for outbox in _live_outboxes():
            if request.name in (None, outbox.name):
                try:
                    # Later orders wait for this one, and one of them may be a pause.
                    async with asyncio.timeout(_TIMEOUT):
                        await self._decide(outbox, request, answer)
                except (Unavailable, TimeoutError) as error:
                    answer.refused.append(f"The database of {outbox.name} does not answer. {scrub(str(error))}".strip())

    def close(self) -> None:
        """Cancels a listing that is under way."""
        if self._listing:
            self._listing.cancel()

    async def _decide(self, outbox: Any, request: Request, answer: Answer) -> None:
        await self._list(outbox)
        act, fate = (outbox.retry, "tried again") if request.action == "outbox_retry" else (outbox.discard, "discarded")
        for event in list(self._stuck.get(outbox, ())):
            if event.id in (request.ids or ()) and event.created == request.created and await act(event.id):
                self._stuck[outbox] = [other for other in self._stuck.get(outbox, ()) if other != event]
                answer.recognised.append(event.id)
                answer.done.append(f"Event {event.id} of {outbox.name} will be {fate}")
                logger.warning("%s", printable(f"{answer.done[-1]}, as {request.by} asked"))

    async def _list_all(self, outboxes: list[Any]) -> None:
        for outbox in outboxes:
            with suppress(Unavailable, ConfigError):
                await self._list(outbox)

    async def _list(self, outbox: Any) -> None:
        self._stuck[outbox] = [
            StuckEvent(outbox.name, event.id, event.state, event.destination, event.created, event.tries, event.error)
            for event in await outbox.events("set_aside", "deferred", limit=_EVENTS_SHOWN)
        ]


def _live_outboxes() -> list[Any]:
    """Returns this process's outboxes. Their package is a higher layer, so it is used only if already imported."""
    module = sys.modules.get("redrive.outbox")
    return module.live_outboxes() if module else []
