"""An app's processes on every machine, as a command or the console reaches them through the broker."""

import asyncio
import getpass
import secrets
import socket
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import cast

from redrive.brokers.port import Lag, Log
from redrive.brokers.shared import audit
from redrive.brokers.shared.broker import Broker
from redrive.consumer import Consumer
from redrive.control import logs
from redrive.control.logs import AppLogs, Heartbeat, Order
from redrive.control.outcome import Outcome, outcome_of
from redrive.control.pauses import Pauses
from redrive.control.protocol import Answer, Command, Gathered, Request
from redrive.control.roster import not_answering
from redrive.control.watch import Watch
from redrive.errors import BROKER_ERRORS, ConfigError

ANSWER_TIMEOUT = 5.0


class Fleet:
    """A client of an app's processes. Its methods need `broker` to be open, and raise that broker's errors."""

    def __init__(self, app: str, consumers: Sequence[Consumer], broker: Broker) -> None:
        self.app = app
        self.consumers = consumers
        self.logs = AppLogs.of(app, consumers)
        self._broker = broker

    async def look(self) -> Gathered:
        """Returns what each process last reported."""
        watch = await Watch.read(self._broker.store, self.logs.heartbeats)
        if watch.roster.in_doubt:
            async with watch.following():
                await watch.settle_doubts()
        return watch.roster.gathered()

    async def order(self, request: Request) -> Outcome:
        """Stores an order, waits for every process's answer, and writes the order into the audit trail."""
        await self._require_control_log()
        store, order = self._broker.store, Order(secrets.token_hex(8), time.time(), request)
        watch = await Watch.read(store, self.logs.heartbeats)
        roster, replies = watch.roster, dict[str, Answer]()

        def note_reply(beat: Heartbeat) -> None:
            if beat.order == order.id:
                replies[beat.run] = beat.answer()

        await asyncio.shield(store.append(self.logs.control, logs.encode(order)))
        # One that starts later finds a pause in the log, and does not answer.
        asked = roster.expected()
        async with watch.following(note_reply):
            await watch.until(lambda: asked & roster.expected() <= replies.keys(), ANSWER_TIMEOUT)
        roster.end_doubt()
        listed = roster.gathered()
        unanswered = [answer for answer in listed.answers if answer.run in asked and answer.run not in replies]
        silent = [f"Process {it.pid} on {it.host} has not answered. {it.why_deaf or ''}".strip() for it in unanswered]
        gathered = Gathered(list(replies.values()), [*silent, *not_answering(listed.missing)])
        outcome = outcome_of(request, gathered)
        # A process that has not answered may yet obey. Otherwise an order that did nothing has no place in the trail.
        try:
            if outcome.done or gathered.silent:
                await self._audit(order, gathered)
        except BROKER_ERRORS as error:
            outcome.failed.append(f"The order was given, but the audit trail does not have it. {error}")
        return outcome

    async def pauses(self, *, follow: bool = False) -> AsyncGenerator[Pauses]:
        """Yields the stored pauses after each batch of the control log."""
        pauses = Pauses()
        async with aclosing(self._broker.store.read(self.logs.control, follow=follow)) as batches:
            async for batch in batches:
                for order in logs.decode(batch, Order):
                    pauses.apply(order)
                yield pauses

    async def lags(self) -> dict[str, Lag]:
        """Asks the broker for each consumer's lag."""
        return {consumer.name: await self._broker.lag(consumer.subscription) for consumer in self.consumers}

    async def why_none(self) -> str:
        """Returns what to tell an operator when no process is listed."""
        try:
            await self._require_control_log()
        except ConfigError as error:
            return str(error)
        return f"No process of {self.app} is running. Start one with `redrive run`."

    async def _require_control_log(self) -> None:
        """Refuses to go on without the control log. Only the app creates it, so its absence suggests a wrong broker."""
        try:
            await self._broker.store.ensure(self.logs.control, create=False)
        except ConfigError as error:
            raise ConfigError(
                f"No process of {self.app} can be reached here. {error} Check --broker and --state. "
                "If the app may not create its topics and queues, run `redrive topology TARGET apply`."
            ) from None

    async def _audit(self, order: Order, gathered: Gathered) -> None:
        request, store = order.request, self._broker.store
        affected = {name for answer in gathered.answers for name in answer.consumers_affected}
        consumers = [consumer for consumer in self.consumers if request.name in (None, consumer.name)]
        if affected and not gathered.silent:
            consumers = [consumer for consumer in consumers if consumer.name in affected]
        # An outbox has no audit log, so orders about its events go into the first consumer's.
        reason = request.reason if consumers else f"in the outbox {request.name}"
        action = audit.Action(
            cast(Command, request.action), request.by, order.at, order.id, request.ids or [], reason=reason
        )
        for consumer in consumers or self.consumers[:1]:
            log = Log.of(consumer.subscription, "audit")
            await store.ensure(log, create=True)
            await asyncio.shield(store.append(log, audit.encode(action)))


def operator() -> str:
    """Returns USER@HOST, which names whoever runs this command."""
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return f"someone@{socket.gethostname()}"
