"""The console's live view of the app: it follows the heartbeats and the orders, and asks the broker for lag."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from redrive.brokers.shared.broker import Broker
from redrive.console.charts import Charts
from redrive.control.fleet import Fleet
from redrive.control.lags import LagMeter
from redrive.control.overview import add_up_guards, stuck_events, view_fleet, worst_outboxes
from redrive.control.pauses import Pauses
from redrive.control.protocol import Gathered
from redrive.control.roster import SILENCE
from redrive.control.watch import Watch
from redrive.errors import BROKER_ERRORS, BrokerUnreachable
from redrive.telemetry.redact import scrub

_INTERVAL = 1.0
_RECONNECT = 2.0
_FIND_CONSUMERS_INTERVAL = 5.0
# A broker that takes longer than this to give the lag does not answer.
_BROKER_TIMEOUT = 5.0
# The page's first request waits this long for the heartbeats, so that it can draw the charts at once.
_FIRST_STATE_WAIT = 2.0


class Monitor:
    """The console's live view of the app's processes and its broker. What it cannot know now, it shows as unknown."""

    def __init__(self, fleet: Fleet, broker: Broker) -> None:
        self.fleet = fleet
        # Awaited once the broker is open, and again every few seconds, since a pattern's topics come and go.
        self.find_consumers: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
        self._broker = broker
        self._opened = asyncio.Event()
        self._has_looked = asyncio.Event()
        # The latest error of each of the tasks below, until it works again.
        self._faults: dict[str, str] = {}
        self._lags = LagMeter(fleet.lags)
        self._watch: Watch | None = None
        self._charts = Charts()
        self._pauses = Pauses()
        self._why_none: str | None = None

    async def run(self) -> None:
        """Watches until it is cancelled. It goes on while the broker is down, since that is when people look."""
        try:
            while not self._opened.is_set():
                await self._attempt("broker", self._open)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._repeat("heartbeats", self._follow_heartbeats))
                tasks.create_task(self._repeat("orders", self._follow_pauses))
                tasks.create_task(self._repeat("consumers", self._follow_consumers))
                while True:
                    self._lags.refresh()
                    await asyncio.sleep(_INTERVAL)
        finally:
            self._lags.close()

    async def need_broker(self) -> None:
        """Raises `BrokerUnreachable` unless the broker is open."""
        if "broker" not in self._faults:
            await _wait(self._opened, _RECONNECT)
        if not self._opened.is_set():
            raise BrokerUnreachable(self._faults.get("broker") or "The broker has yet to answer.")

    async def state(self, since: float) -> dict[str, Any]:
        """Returns the present state, with the samples after the epoch time `since`."""
        if not self._has_looked.is_set():
            await _wait(self._has_looked, _FIRST_STATE_WAIT)
            self._has_looked.set()
        gathered = self._gathered()
        answers, is_known = gathered.answers, self._is_known()
        fault = next(iter(self._faults.values()), None) or self._lag_fault()
        advice = self._why_none if self._watch else "The heartbeats are being read."
        return {
            "processes": [answer.process() for answer in answers]
            + [answer.process(answering=False) for answer in gathered.missing],
            "known": is_known,
            "advice": None if answers or gathered.missing or fault else advice,
            "broker_fault": fault and scrub(fault),
            "consumers": self._views(gathered),
            "guards": add_up_guards(guard for answer in answers for guard in answer.guards),
            "outboxes": worst_outboxes(answers, gathered.missing),
            "events": stuck_events(answers or gathered.missing),
            "now": time.time(),
            "history": [sample for sample in self._charts.samples if sample.at > since],
        }

    def _is_known(self) -> bool:
        """Whether the heartbeats can be trusted to be current."""
        unreachable = isinstance(self._lags.error, BrokerUnreachable) or self._lags.waited > _BROKER_TIMEOUT
        return bool(self._watch) and "heartbeats" not in self._faults and not unreachable

    def _lag_fault(self) -> str | None:
        if self._lags.error:
            return str(self._lags.error)
        return (
            f"The broker has not answered for {self._lags.waited:.0f} s."
            if self._lags.waited > _BROKER_TIMEOUT
            else None
        )

    def _gathered(self) -> Gathered:
        gathered = self._watch.roster.gathered() if self._watch else Gathered()
        return gathered if self._is_known() else Gathered(missing=[*gathered.answers, *gathered.missing])

    def _views(self, gathered: Gathered) -> list[Any]:
        lags = self._lags.latest if self._is_known() else {}
        names = [consumer.name for consumer in self.fleet.consumers]
        return view_fleet(names, gathered, lags, self._pauses, is_known=self._is_known())

    async def _repeat(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._attempt(name, work)

    async def _attempt(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except BROKER_ERRORS as error:
            self._faults[name] = str(error)
            self._has_looked.set()
            await asyncio.sleep(_RECONNECT)

    async def _open(self) -> None:
        await self._broker.open()
        await self.find_consumers()
        self._faults.pop("broker", None)
        self._opened.set()

    async def _follow_consumers(self) -> None:
        await asyncio.sleep(_FIND_CONSUMERS_INTERVAL)
        await self.find_consumers()
        self._faults.pop("consumers", None)

    async def _follow_heartbeats(self) -> None:
        """Keeps the charts current. It returns after a suspension, when old heartbeats would pass for new ones."""
        watch, charts = await Watch.read(self._broker.store, self.fleet.logs.heartbeats, last=None), Charts()
        async with watch.following(lambda beat: self._charts.hear(time.time(), beat)):
            await watch.settle_doubts()
            charts.load((watch.roster.time_of(beat), beat) for beat in watch.backlog)
            watch.backlog = []
            self._watch, self._charts, self._why_none = watch, charts, None
            self._faults.pop("heartbeats", None)
            while True:
                gathered = self._gathered()
                if gathered.answers or gathered.missing:
                    self._why_none = None
                elif self._why_none is None:
                    self._why_none = await self.fleet.why_none()
                known = {view.name: (view.lag and view.lag.count, view.state) for view in self._views(gathered)}
                charts.sample(sampled_at := time.time(), known)
                self._has_looked.set()
                await watch.until(lambda: False, _INTERVAL)
                if time.time() - sampled_at > SILENCE:
                    self._watch = None
                    return

    async def _follow_pauses(self) -> None:
        self._faults.pop("orders", None)
        async with aclosing(self.fleet.pauses(follow=True)) as states:
            async for self._pauses in states:
                pass


async def _wait(event: asyncio.Event, time_limit: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(time_limit):
            await event.wait()
