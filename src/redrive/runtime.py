"""An app while it runs: its broker, its engines, and the order in which they start and stop."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext, suppress
from dataclasses import dataclass
from types import TracebackType
from typing import Literal, Self, TypeVar

from redrive.brokers.shared.broker import Broker
from redrive.brokers.subscription import Subscription
from redrive.clock import Clock
from redrive.consumer import Consumer
from redrive.django import fitted_to_django
from redrive.engine.context import EngineContext
from redrive.engine.engine import Engine
from redrive.engine.quarantine import Quarantine
from redrive.engine.status import HeldMessage, Parked
from redrive.errors import BrokerUnreachable, ConfigError, Stopped
from redrive.patterns.matching import named
from redrive.patterns.watcher import TopicWatcher
from redrive.policy.backoff import Backoff
from redrive.telemetry.events import Emit, Event
from redrive.telemetry.health import Health
from redrive.telemetry.logs import RunLog
from redrive.telemetry.tally import Tally

Topology = Literal["apply", "check"]
_T = TypeVar("_T")
_RECONNECT = Backoff(0.5, max=5)
_IDLE_POLL = 0.05
_CONNECTION = "The wait for the broker"


def may_declare(topology: Topology) -> bool:
    """Checks a `topology` argument, and returns whether it allows creating topics and queues."""
    if topology not in ("apply", "check"):
        raise ConfigError(f'topology must be "apply" or "check"; got {topology!r}.')
    return topology == "apply"


@dataclass(frozen=True, slots=True)
class Setup:
    """Everything that a `Runtime` is built from."""

    consumers: Sequence[Consumer]
    build_broker: Callable[[Health], Broker]
    # Entered once the broker is open, and left after the consumers have drained.
    lifespan: Callable[["Runtime"], AbstractAsyncContextManager[object]]
    topology: Topology
    grace: float | None
    clock: Clock


class Runtime:
    """A running app, as an async context manager.

    Entering waits for the broker and starts the consumers; leaving drains them.

    If the app has to stop itself, the body of the `async with` is cancelled and the cause is raised from it.
    """

    loop: asyncio.AbstractEventLoop

    def __init__(self, setup: Setup) -> None:
        self.clock = setup.clock
        self._log = RunLog()
        # Each is called on the event loop with every event.
        self.listeners: list[Emit] = [self._log.log]
        self.tally = Tally()
        self.consumers = setup.consumers
        self.topology = setup.topology
        # Open from when the broker is ready until just before it closes.
        self.alongside: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
        self.health = Health(self._emit, setup.clock)
        self._broker_health = Health(self._emit, setup.clock)
        self.broker = setup.build_broker(self._broker_health)
        self.engines: list[Engine] = []
        self.state: Literal["starting", "running", "stopping"] = "starting"
        self.started = asyncio.Event()
        # For a process that exists only to run this app, and that something will restart.
        self.stop_when_stuck = False
        # Whether a stuck handler is why the app stopped.
        self.stuck = False
        # Called once the lifespan is open, before any handler can run.
        self.before_consuming: Callable[[], None] = lambda: None
        # Awaited with each engine before it joins its group.
        self.before_joining: Callable[[Engine], Awaitable[None]] = lambda _: asyncio.sleep(0)
        self._setup = setup
        self._stack = AsyncExitStack()
        self._watcher: TopicWatcher | None = None
        self._body: asyncio.Task[object] | None = None
        self._failure: Exception | None = None

    async def __aenter__(self) -> Self:
        self.loop = asyncio.get_running_loop()
        async with AsyncExitStack() as stack:
            stack.callback(self._log.flush)
            stack.callback(self.health.close)
            stack.callback(self._broker_health.close)
            stack.push_async_callback(self.broker.close)
            await self._prepare_broker()
            await stack.enter_async_context(self.alongside())
            await stack.enter_async_context(self._setup.lifespan(self))
            context = self._engine_context()
            stack.callback(context.shared_threads.close)
            stack.push_async_callback(self._drain)
            self.before_consuming()
            await self._start_engines(context)
            if self._watcher:
                await stack.enter_async_context(self._watcher.watching())
            self._stack = stack.pop_all()
        self.state, self._body = "running", asyncio.current_task()
        self.started.set()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        body, self._body = self._body, None
        if self._failure and body:
            with suppress(asyncio.CancelledError):  # Ours, if the body ended before it could be delivered.
                await asyncio.sleep(0)
            body.uncancel()
        await self._stack.aclose()
        if self._failure:
            raise self._failure from self._failure.__cause__

    def problems(self) -> list[str]:
        """All that is wrong now, such as an outage or a held message. Few of these fail a health check."""
        return self._broker_health.problems() + self.health.problems()

    def not_ready(self) -> list[str]:
        """Why this process should not take over from an older release; empty when it may."""
        problems = self._broker_health.not_ready() + self.health.not_ready()
        return problems or ([] if self.state == "running" else [f"The app is {self.state}"])

    def not_live(self) -> list[str]:
        """Why the process should be restarted; empty when it should not."""
        return self._broker_health.not_live() + self.health.not_live()

    def broker_reachable(self) -> bool:
        """Whether the app has started and its broker reports no trouble. A paused consumer does not count."""
        return self.state == "running" and not self._broker_health.not_ready()

    def held(self) -> list[HeldMessage]:
        """The messages that have failed here and are not settled, oldest first."""
        return [held for engine in self.engines for held in engine.status.held()]

    def parked_when_idle(self) -> dict[str, Parked]:
        """Returns what each consumer's whole group had parked when `until_idle` last looked."""
        now, parked = self.clock.wall(), {}
        for engine in self.engines:
            summary = engine.parking
            ages = [now - (lane.since or now) for lanes in summary.blocked.values() for lane in lanes]
            parked[engine.consumer.name] = Parked(len(ages), summary.parked, max([0.0, *ages]), summary.returning)
        return parked

    async def until_idle(self) -> None:
        """Returns once the app's every message is settled, retries included, or is parked behind a dead letter."""
        # Twice, since one consumer may publish to another between our looks at them.
        quiet_checks = 0
        while quiet_checks < 2:
            await asyncio.sleep(_IDLE_POLL)
            quiet_checks = quiet_checks + 1 if await self._is_idle() else 0

    async def _is_idle(self) -> bool:
        begun = [engine.begun for engine in self.engines]
        if any(engine.unsettled for engine in self.engines):
            return False
        drained = await asyncio.gather(*(engine.is_drained() for engine in self.engines))
        if not all(drained) or (self._watcher and not await self._watcher.is_current()):
            return False
        return begun == [engine.begun for engine in self.engines]

    async def _prepare_broker(self) -> None:
        subscriptions = [consumer.subscription for consumer in self._setup.consumers]
        self.broker.plan(subscriptions)  # What the broker cannot honour is refused without waiting for it.
        await self._retry_until_reached(self.broker.open)
        await self._retry_until_reached(lambda: self._prepare_topology(subscriptions))

    async def _prepare_topology(self, subscriptions: Sequence[Subscription]) -> None:
        findings = await (self.broker.apply if self._setup.topology == "apply" else self.broker.check)(subscriptions)
        if findings.faults:
            raise ConfigError("\n".join(findings.faults))
        for note in findings.notes:
            self.health.note(note, warning=True)

    async def _retry_until_reached(self, action: Callable[[], Awaitable[_T]]) -> _T:
        tries = itertools.count(1)
        while True:
            try:
                result = await action()
            except BrokerUnreachable as error:
                self.health.report(_CONNECTION, f"{str(error).rstrip('.')}. Trying again until it answers.")
                await asyncio.sleep(_RECONNECT.jittered(next(tries), self.clock.chance()))
            else:
                self.health.clear(_CONNECTION)
                return result

    def _engine_context(self) -> EngineContext:
        grace = self._setup.grace
        return EngineContext(
            self.clock, self._emit, self.health, Quarantine(), grace, self._fail, self._stuck, self._stop_engines
        )

    async def _start_engines(self, context: EngineContext) -> None:
        consumers = fitted_to_django(self._setup.consumers)
        for consumer in named(consumers):
            engine = Engine(consumer, self.broker, context)
            await self.before_joining(engine)
            await self._retry_until_reached(engine.start)
            self.engines.append(engine)
            if self._failure:
                raise self._failure
        if any(consumer.subscription.pattern for consumer in consumers):
            self._watcher = TopicWatcher(
                consumers, self.broker, context, self.engines, self._prepare_topology, self.before_joining
            )
            await self._retry_until_reached(self._watcher.look)
            if self._failure:
                raise self._failure

    async def _drain(self) -> None:
        self.state = "stopping"
        outcomes = await asyncio.gather(*(engine.close() for engine in self.engines), return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome

    def _emit(self, event: Event) -> None:
        self.tally.count(event)
        for listener in self.listeners:
            listener(event)

    def _stop_engines(self) -> None:
        for engine in self.engines:
            engine.stop()

    def _stuck(self, text: str) -> None:
        if self.stop_when_stuck and not self._failure:
            self.stuck = True
            self._fail(Stopped(text))

    def _fail(self, error: Exception) -> None:
        if self._failure:
            return
        self._failure = error
        self._stop_engines()
        self.health.report("The app's stop", f"The app is stopping: {error}", "dead")
        if self._body:
            self._body.cancel()
