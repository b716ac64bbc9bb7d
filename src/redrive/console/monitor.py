"""Asks the app's processes for their state every second, and keeps what the charts need."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from redrive.brokers.port import Lag
from redrive.brokers.shared.broker import Broker
from redrive.consumer import Consumer
from redrive.control.fleet import Fleet
from redrive.control.lags import LagMeter
from redrive.control.overview import ConsumerView, add_up_guards, view_consumers, worst_outboxes
from redrive.control.protocol import Answer, Gathered, Request
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.redact import scrub

_INTERVAL = 1.0
_KEPT = 3600
_RECONNECT = 2.0


class Point(Struct, array_like=True, gc=False):
    """One consumer's values in the charts at one time. Rates are for each second."""

    succeeded: float
    retries: float
    dead_letters: float
    lag: int | None
    state: str


class Sample(Struct):
    """Every consumer's `Point` at one epoch time."""

    at: float
    points: dict[str, Point]


class Monitor:
    """The console's live view of the app's processes and its broker."""

    def __init__(self, fleet: Fleet, broker: Broker, consumers: Sequence[Consumer]) -> None:
        self.fleet = fleet
        self._broker = broker
        self._consumers = consumers
        self._unopened: str | None = None
        self._opened = asyncio.Event()
        self._lags = LagMeter(self._measure)
        self._latest: dict[str, Any] = {}
        self._history: deque[Sample] = deque(maxlen=_KEPT)
        self._totals: dict[tuple[str, str], tuple[float, tuple[int, int, int]]] = {}
        self._polling = asyncio.Lock()

    async def run(self) -> None:
        """Polls until it is cancelled. It goes on while the broker is down, since that is when people look."""
        opening = asyncio.create_task(self._open())
        try:
            await asyncio.wait([opening], timeout=_INTERVAL)
            while True:
                await asyncio.gather(self.poll(sample=True), asyncio.sleep(_INTERVAL))
        finally:
            opening.cancel()
            self._lags.close()
            await asyncio.wait([opening])

    async def need_broker(self) -> None:
        """Raises `BrokerUnreachable` unless the broker is open."""
        if self._unopened is None:
            await asyncio.wait([waiting := asyncio.create_task(self._opened.wait())], timeout=_RECONNECT)
            waiting.cancel()
        if not self._opened.is_set():
            raise BrokerUnreachable(self._unopened or "The broker has yet to answer.")

    async def state(self, since: float) -> dict[str, Any]:
        """Returns the latest state, with the samples after the epoch time `since`."""
        if not self._latest:
            await self.poll()
        return {**self._latest, "now": time.time(), "history": [it for it in self._history if it.at > since]}

    async def poll(self, *, sample: bool = False) -> None:
        """Asks the processes for their state now. With `sample`, the charts get a point too."""
        async with self._polling:
            try:
                gathered = await self.fleet.ask(Request("state"))
                advice = None if gathered.answers else await self.fleet.why_none()
            except ConfigError as error:
                gathered, advice = Gathered(), str(error)
            answers = gathered.answers
            unmeasured = {found.name for found in self._consumers}.difference(*(answer.lags for answer in answers))
            lags = await self._lags.read() if unmeasured and self._opened.is_set() else {}
            views = view_consumers((found.name for found in self._consumers), answers, lags)
            if sample:
                self._sample(answers, views)
            fault = self._unopened or (self._lags.fault if unmeasured else None)
            self._latest = {
                "processes": [answer.process() for answer in answers],
                "silent": gathered.silent,
                "advice": advice,
                "broker_fault": fault and scrub(fault),
                "consumers": views,
                "guards": add_up_guards(guard for answer in answers for guard in answer.guards),
                "outboxes": worst_outboxes(answers),
            }

    def _sample(self, answers: Sequence[Answer], views: Sequence[ConsumerView]) -> None:
        """Each process is compared with itself, so that one which comes or goes makes no spike."""
        rates = {view.name: [0.0, 0.0, 0.0] for view in views}
        earlier, self._totals = self._totals, {}
        for answer in answers:
            for state in answer.consumers:
                dead = state.settled["dead_lettered"] + state.settled["invalid"]
                totals = (state.settled["succeeded"], sum(state.retries.values()), dead)
                self._totals[answer.run, state.name] = (answer.uptime, totals)
                then, before = earlier.get((answer.run, state.name), (0.0, totals))
                for place, (new, old) in enumerate(zip(totals, before, strict=True)):
                    rates[state.name][place] += (new - old) / max(answer.uptime - then, 0.001)
        points = {}
        for view in views:
            succeeded, retries, dead_letters = (round(rate, 2) for rate in rates[view.name])
            points[view.name] = Point(
                succeeded, retries, dead_letters, view.lag.count if view.lag else None, view.state
            )
        self._history.append(Sample(time.time(), points))

    async def _open(self) -> None:
        while True:
            try:
                await self._broker.open()
            except (BrokerUnreachable, ConfigError) as error:
                self._unopened = str(error)
                await asyncio.sleep(_RECONNECT)
            else:
                self._unopened = None
                return self._opened.set()

    async def _measure(self) -> dict[str, Lag]:
        return {found.name: await self._broker.lag(found.subscription) for found in self._consumers}
