"""The app: its consumers, and the way to run them and to publish."""

import inspect
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, TypeVar

from redrive.brokers.choose import broker_kind, broker_url, build_broker, state_url
from redrive.brokers.shared.broker import Broker
from redrive.clock import Clock
from redrive.consumer import Consumer, DeadLetterHook
from redrive.control.agent import Agent
from redrive.control.member import join_fleet
from redrive.errors import ConfigError
from redrive.injection.depends import Dependency
from redrive.injection.layers import Middleware
from redrive.injection.signatures import accepts
from redrive.message import Message
from redrive.publishing import Publishes, Sender
from redrive.routing.mount import Mount
from redrive.routing.router import Router
from redrive.runtime import Runtime, Setup, Topology, may_declare
from redrive.telemetry.health import Health
from redrive.telemetry.redact import Redact, redactor
from redrive.telemetry.tracing import spans_if_wanted
from redrive.values import Duration, checked_name, optional_seconds

_Hook = TypeVar("_Hook", bound=Callable[[Any, Message], object])
_LIFESPAN = (
    "lifespan must be a function with no parameters that returns an async context manager: "
    "write @asynccontextmanager above `async def lifespan():`, and pass lifespan=lifespan."
)


class App(Router, Publishes):
    """A set of consumers that run together, and the way to publish from them.

    `name` is the consumer group, unless a consumer gives its own.

    `lifespan` returns an async context manager that is open while the consumers run: the place for clients and pools.
    `middleware` surrounds every try: each is a function of the `Message` that returns a context manager.
    `redact` removes more from error text: a function of the text, or regular expressions. `grace` is how long running
    handlers get to finish in a shutdown or a rebalance. `kafka`, `rabbitmq`, `sqlite` and `postgres` are the options to
    use when the app runs on that broker. `options` gives them for any broker, under its name.
    """

    def __init__(
        self,
        name: str,
        *,
        lifespan: Callable[[], AbstractAsyncContextManager[object]] | None = None,
        middleware: Sequence[Middleware] = (),
        redact: Redact | None = None,
        grace: Duration | None = 20,
        kafka: Mapping[str, Any] | None = None,
        rabbitmq: Mapping[str, Any] | None = None,
        sqlite: Mapping[str, Any] | None = None,
        postgres: Mapping[str, Any] | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        if isinstance(name, str) and "://" in name:
            raise ConfigError('An app takes its name, as in App("billing"). Put the broker\'s URL in REDRIVE_BROKER.')
        self.name = checked_name(name, "The app's name")
        self.consumers: list[Consumer] = []
        self.grace = optional_seconds(grace, "grace")
        # The latest run. It is set before the run starts, so that a health endpoint can report on start-up.
        self.runtime: Runtime | None = None
        # The agent answers health checks, metrics scrapes and operators' commands about the latest run.
        self.agent = Agent(self.name, None, "starting")
        self._lifespan = lifespan or nullcontext
        # Tests replace a dependency here, as in `app.dependency_overrides[session] = fake_session`.
        self.dependency_overrides: dict[Dependency, Dependency] = {}
        self._on_dead_letter: list[DeadLetterHook] = []
        super().__init__(middleware=middleware)
        self._mount(Mount(self.name, self.consumers, self._on_dead_letter, self.dependency_overrides, redactor(redact)))
        named = {"kafka": kafka, "rabbitmq": rabbitmq, "sqlite": sqlite, "postgres": postgres}
        self._options = {kind: given or {} for kind, given in named.items()}
        for kind, given in (options or {}).items():
            if not isinstance(given, Mapping):
                raise ConfigError('options maps a broker to its options, as in options={"kafka": {"linger.ms": 5}}.')
            self._options[kind] = {**given, **self._options.get(kind, {})}
        self._publisher: Sender | None = None

    def on_dead_letter(self, hook: _Hook) -> _Hook:
        """Registers a function of the error and the `Message`, to be called once each dead letter is stored.

        It may be async; a plain one runs on a thread. Its errors are logged, and the consumer does not wait for it.
        """
        if not callable(hook) or not accepts(hook, 2):
            raise ConfigError("A dead-letter hook takes two arguments, as in `def report(error, message):`.")
        self._on_dead_letter.append(hook)
        return hook

    def running(
        self,
        broker: str | None = None,
        *,
        options: Mapping[str, Any] | None = None,
        topology: Topology = "apply",
        state: str | None = None,
    ) -> Runtime:
        """Returns a run of the app, to use as `async with app.running(broker=URL):`.

        The broker defaults to REDRIVE_BROKER.

        `options` are the client's own. With `topology="check"` nothing is created on the broker. `state` is a
        PostgreSQL URL for redrive's own records, where the broker may not hold them. It defaults to REDRIVE_STATE, and
        otherwise they are kept on the broker.
        """
        declare = may_declare(topology)
        runtime = self.runtime_on(
            lambda health: self.broker(broker, options, health, declare=declare, state=state),
            Clock(),
            topology,
        )
        join_fleet(self.agent, runtime)
        return runtime

    def runtime_on(self, build: Callable[[Health], Broker], clock: Clock, topology: Topology = "apply") -> Runtime:
        """Returns a run of the app, as `running` does, on a broker and a clock of your own."""
        for consumer in self.consumers:
            if consumer.dispatch:
                consumer.dispatch.check()
        setup = Setup(list(self.consumers), build, self._open_for_publishing, topology, self.grace, clock)
        self.runtime = Runtime(setup)
        self.agent = Agent(self.name, self.runtime)
        return self.runtime

    def broker(
        self,
        url: str | None,
        options: Mapping[str, Any] | None,
        health: Health,
        *,
        declare: bool = True,
        state: str | None = None,
    ) -> Broker:
        """Returns an unopened broker with this app's options, for tools that work beside the app."""
        url = broker_url(url)
        options = {**self._options.get(broker_kind(url), {}), **(options or {})}
        return build_broker(url, options, health, declare=declare, state=state_url(state))

    def _sender(self) -> Sender:
        if self._publisher is None:
            raise RuntimeError(f"The app {self.name!r} is not running. Publish inside `async with app.running(...)`.")
        return self._publisher

    @asynccontextmanager
    async def _open_for_publishing(self, runtime: Runtime) -> AsyncIterator[None]:
        if self._publisher:
            raise ConfigError(f"The app {self.name!r} is already running. For a second member, build a second App.")
        self._publisher = Sender(runtime.broker)
        try:
            async with _context_of(self._lifespan):
                # The lifespan may have set tracing up.
                self._publisher.spans = spans_if_wanted(runtime.broker.transport.name)
                yield
        finally:
            self._publisher = None


def _context_of(lifespan: Callable[[], object]) -> AbstractAsyncContextManager[object]:
    try:
        context = lifespan()
    except TypeError:
        try:
            inspect.signature(lifespan).bind()
        except TypeError:
            raise ConfigError(_LIFESPAN) from None
        raise
    if not isinstance(context, AbstractAsyncContextManager):
        raise ConfigError(_LIFESPAN)
    return context
