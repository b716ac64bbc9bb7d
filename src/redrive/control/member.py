"""One process's part in its fleet: it obeys the app's control log, and writes heartbeats."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from weakref import WeakValueDictionary

from redrive.brokers.port import Lag, Log
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.control import logs
from redrive.control.agent import Agent
from redrive.control.lags import LagMeter
from redrive.control.logs import HEARTBEAT_INTERVAL, AppLogs, Heartbeat, Order, Totals
from redrive.control.overview import state_of
from redrive.control.pauses import Pauses
from redrive.control.protocol import Answer
from redrive.engine.controls import Controls
from redrive.engine.engine import Engine
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.patterns.matching import named
from redrive.policy.backoff import Backoff
from redrive.runtime import Runtime

_AFTER_A_REFUSAL = Backoff(1, max=30)
_AFTER_AN_OUTAGE = 0.5
# Every process measures the whole group's lag for the charts, so each does it seldom.
_LAG_INTERVAL = 15.0
_LAST_HEARTBEAT_TIMEOUT = 1.0
_WAY_OUT = "Run `redrive topology TARGET apply` as a user who may, and let the app's user read and write it."


def join_fleet(agent: Agent, runtime: Runtime) -> None:
    """Puts the run under its operators' control, unless there is nothing to control or no other process could."""
    if runtime.consumers and runtime.broker.transport.capabilities.spans_processes:
        member = Member(agent, runtime)
        runtime.alongside, runtime.before_joining = member.running, member.apply_stored_pause


class Member:
    """A process as a member of its fleet. A log that fails is reported and tried again, and never stops the app."""

    def __init__(self, agent: Agent, runtime: Runtime) -> None:
        self._agent = agent
        self._runtime = runtime
        self._store = runtime.broker.store
        self._logs = AppLogs.of(agent.app, runtime.consumers)
        self._pauses = Pauses()
        # The engine of a pattern's topic may end before the process does.
        self._controls = WeakValueDictionary[str, Controls]()
        self._position = 0
        # Set once the stored pauses are known, or are closed to this user.
        self._caught_up = asyncio.Event()
        # Set once orders are followed, or cannot be. An operator who then sees a heartbeat can expect an answer.
        self._announced = asyncio.Event()
        self._why_deaf: str | None = None
        self._writes_heartbeats = False
        self._lags = LagMeter(self._measure, interval=_LAG_INTERVAL)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Follows orders and writes heartbeats during the block, and then says that the process has stopped."""
        tasks = [
            asyncio.create_task(self._keep_trying(self._obey, "The failure to read orders", self._cannot_obey)),
            asyncio.create_task(self._keep_trying(self._beat, "The failure to write heartbeats", self._cannot_beat)),
        ]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            self._lags.close()
            self._agent.close()
            if self._writes_heartbeats:
                await asyncio.wait([self._write(self._agent.report(), ended=True)], timeout=_LAST_HEARTBEAT_TIMEOUT)
            await asyncio.wait(tasks)

    async def apply_stored_pause(self, engine: Engine) -> None:
        """Applies a stored pause to an engine that has yet to start."""
        await self._caught_up.wait()
        self._controls[engine.consumer.name] = engine.controls
        self._enforce_pauses()

    async def _keep_trying(
        self, work: Callable[[str], Awaitable[None]], subject: str, failed: Callable[[Exception], str]
    ) -> None:
        refusals = 0
        while True:
            try:
                await work(subject)
            except Exception as error:
                self._runtime.health.report(subject, failed(error), "notice")
                refusals = 0 if isinstance(error, BrokerUnreachable) else refusals + 1
            await asyncio.sleep(_AFTER_A_REFUSAL.delay(refusals) if refusals else _AFTER_AN_OUTAGE)

    async def _ensure(self, log: Log) -> None:
        # In a database a log is only rows, which are no part of the topology.
        await self._store.ensure(log, create=self._runtime.topology == "apply" or not self._store.plan(log))

    # Orders.

    async def _obey(self, subject: str) -> None:
        self._position = 0  # The log may have been deleted and made again since the last time.
        await self._read_orders(follow=False)
        self._caught_up.set()
        await self._ensure(self._logs.control)
        self._why_deaf = None
        self._runtime.health.clear(subject)
        self._announced.set()
        await self._read_orders(follow=True)

    async def _read_orders(self, *, follow: bool) -> None:
        """Reads the control log. Of the orders given while this process was away, only pauses and resumes count."""
        async with aclosing(self._store.read(self._logs.control, after=self._position, follow=follow)) as batches:
            async for batch in batches:
                for entry in batch:
                    self._position = entry.position
                    try:
                        for order in logs.decode([entry], Order):
                            await self._take(order, is_new=follow)
                    except ConfigError as error:
                        self._runtime.health.note(f"This process cannot obey an operator. {error}", warning=True)
        self._enforce_pauses()

    async def _take(self, order: Order, *, is_new: bool) -> None:
        if not is_new:
            self._pauses.apply(order)
            return
        if order.request.action in ("pause", "resume"):
            # It has only just been given, whatever the operator's clock says.
            answer = self._pause_or_resume(Order(order.id, time.time(), order.request))
        else:
            answer = await self._agent.carry_out(order.request)
        if self._writes_heartbeats:
            self._write(answer, order.id)

    def _pause_or_resume(self, order: Order) -> Answer:
        request = order.request
        consumers = [*named(self._runtime.consumers), *(engine.consumer for engine in self._runtime.engines)]
        names = list({consumer.name: None for consumer in consumers if request.name in (None, consumer.name)})
        was_paused = [bool(self._pauses.of(name)) for name in names]
        self._pauses.apply(order)
        self._enforce_pauses()
        answer = self._agent.report()
        words = {
            ("pause", False): "is paused",
            ("pause", True): "was paused already",
            ("resume", True): "is resumed",
            ("resume", False): "was not paused by an operator",
        }
        answer.done = [f"{name} {words[request.action, was]}" for name, was in zip(names, was_paused, strict=True)]
        answer.consumers_affected = names
        return answer

    def _enforce_pauses(self) -> None:
        for name, controls in self._controls.items():
            if pause := self._pauses.of(name):
                controls.pause(pause.request.by, pause.request.reason, pause.age)
            else:
                controls.resume(self._pauses.resumed_by)

    def _cannot_obey(self, error: Exception) -> str:
        name = self._logs.control.name
        if isinstance(error, BrokerUnreachable):
            return f"This process cannot read its operators' orders from {name} for now. {error}"
        self._why_deaf = f"This process obeys no pause or other order, since it cannot use {name}. {error} {_WAY_OUT}"
        self._caught_up.set()
        self._announced.set()
        return self._why_deaf

    # Heartbeats.

    async def _beat(self, subject: str) -> None:
        await self._ensure(self._logs.heartbeats)
        await self._announced.wait()
        while True:
            self._writes_heartbeats = True
            await all_confirmed([self._write(answer := self._agent.report())])
            self._runtime.health.clear(subject)
            if answer.phase == "starting":
                await self._until_started()
            else:
                await asyncio.sleep(HEARTBEAT_INTERVAL)
                self._lags.refresh()

    async def _until_started(self) -> None:
        """Waits for the next heartbeat's time, or less if the app has started, which is worth saying at once."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._runtime.started.wait(), HEARTBEAT_INTERVAL)

    def _write(self, answer: Answer, order: str | None = None, *, ended: bool = False) -> asyncio.Future[None]:
        answer.why_deaf = self._why_deaf
        totals = {}
        for state in answer.consumers:
            lag, settled = self._lags.latest.get(state.name), state.settled
            totals[state.name] = Totals(
                settled["succeeded"],
                sum(state.retries.values()),
                settled["dead_lettered"] + settled["invalid"],
                lag.count + state.parked.returning if lag else None,
                state_of([state]),
            )
        beat = Heartbeat(answer.run, time.time(), answer.uptime, totals, logs.pack(answer), order, ended)
        written = self._store.append(self._logs.heartbeats, logs.encode(beat))
        written.add_done_callback(asyncio.Future.exception)  # Nobody may be waiting, which asyncio need not log.
        return written

    def _cannot_beat(self, error: Exception) -> str:
        self._writes_heartbeats = False
        way_out = f" {_WAY_OUT}" if isinstance(error, ConfigError) else ""
        name = self._logs.heartbeats.name
        return f"`redrive status` and the console miss this process, since it cannot write to {name}. {error}{way_out}"

    async def _measure(self) -> dict[str, Lag]:
        return await self._agent.measure_lags(ages=False)
