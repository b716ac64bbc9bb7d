"""The app: its consumers, and the way to run them and to publish."""

import inspect
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from redrive.binding import bind
from redrive.brokers.choose import broker_identity, broker_kind, broker_url, build_broker, state_url
from redrive.brokers.shared.broker import Broker
from redrive.brokers.subscription import Address, Subscription, checked_address
from redrive.clock import Clock
from redrive.codecs import Codec, Json
from redrive.consumer import Consumer, Order, order_kind
from redrive.control.agent import Agent
from redrive.control.sockets import serve_control_socket
from redrive.errors import ConfigError
from redrive.policy.table import Policy
from redrive.publishing import Publishes, Sender
from redrive.runtime import Runtime, Setup, Topology
from redrive.telemetry.health import Health
from redrive.telemetry.redact import Redact, redactor
from redrive.telemetry.tracing import spans_if_wanted
from redrive.values import Duration, checked_name, optional_seconds, whole_number

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_JSON = Json()
_LIFESPAN = (
    "lifespan must be a function with no parameters that returns an async context manager: "
    "write @asynccontextmanager above `async def lifespan():`, and pass lifespan=lifespan."
)


class App(Publishes):
    """A set of consumers that run together, and the way to publish from them.

    `name` is the consumer group, unless a consumer gives its own.

    `lifespan` returns an async context manager that is open while the consumers run: the place for clients and pools.
    `redact` removes more from error text: a function of the text, or regular expressions. `grace` is how long running
    handlers get to finish in a shutdown or a rebalance. `kafka`, `rabbitmq`, `sqlite` and `postgres` are the options to
    use when the app runs on that broker. `options` gives them for any broker, under its name.
    """

    def __init__(
        self,
        name: str,
        *,
        lifespan: Callable[[], AbstractAsyncContextManager[object]] | None = None,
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
        self._redact = redactor(redact)
        named = {"kafka": kafka, "rabbitmq": rabbitmq, "sqlite": sqlite, "postgres": postgres}
        self._options = {kind: given or {} for kind, given in named.items()}
        for kind, given in (options or {}).items():
            if not isinstance(given, Mapping):
                raise ConfigError('options maps a broker to its options, as in options={"kafka": {"linger.ms": 5}}.')
            self._options[kind] = {**given, **self._options.get(kind, {})}
        self._publisher: Sender | None = None

    def consumer(
        self,
        source: Address,
        *,
        policy: Policy | None = None,
        group: str | None = None,
        order: Order = "key",
        concurrency: int = 64,
        timeout: Duration | None = 300,
        codec: Codec = _JSON,
        retry: Address | None = None,
        invalid: Address | None = None,
        error: Address | None = None,
        retry_group: str | None = None,
        redact: Redact | None = None,
        max_messages: int = 100_000,
        max_bytes: int = 64 * 2**20,
        park_for: Duration | None = None,
        brake: int | None = 100,
    ) -> Callable[[_Handler], _Handler]:
        """Registers the decorated function as the handler of `source`, and returns it unchanged.

        `retry`, `invalid` and `error` rename the failure destinations. `max_messages` and `max_bytes` bound what is
        held in memory. `redact` replaces the app's.

        A dead letter keeps its place: later messages of its key are parked until it is replayed or discarded.
        `park_for` limits that wait. With 0 they go on at once, and a replay runs out of order.

        Once `brake` messages in a row have failed their first try, the consumer acts as in an outage, whatever the
        error: tries are free and nothing is set aside. `None` switches that off.
        """
        if callable(source):
            raise ConfigError('The decorator needs its source, as in @app.consumer("orders").')
        policy = Policy() if policy is None else policy
        if not isinstance(policy, Policy):
            raise ConfigError(f"policy must be a Policy, as in Policy(Rule(...)); got a {type(policy).__name__}.")
        if isinstance(codec, type) or not isinstance(codec, Codec):
            raise ConfigError(f"codec must be an object with decoder() and encode(), such as Json(); got {codec!r}.")
        subscription = Subscription(
            source=checked_address(source, "The source"),
            group=self.name if group is None else checked_name(group, "group"),
            order=order_kind(order),
            concurrency=whole_number(concurrency, "concurrency", least=1),
            timeout=optional_seconds(timeout, "timeout"),
            max_messages=whole_number(max_messages, "max_messages", least=1),
            max_bytes=whole_number(max_bytes, "max_bytes", least=1),
            delays=policy.later_delays(),
            retry=None if retry is None else checked_address(retry, "retry"),
            invalid=None if invalid is None else checked_address(invalid, "invalid"),
            error=None if error is None else checked_address(error, "error"),
            retry_group=None if retry_group is None else checked_name(retry_group, "retry_group"),
            park_for=optional_seconds(park_for, "park_for"),
            brake=None if brake is None else whole_number(brake, "brake", least=1),
        )
        if subscription.timeout == 0:
            raise ConfigError("timeout=0 would fail every message. Use None for no limit.")
        subscription.refuse_loops()

        def register(handler: _Handler) -> _Handler:
            binding = bind(handler, subscription.name, codec, order if callable(order) else None)
            redaction = self._redact if redact is None else redactor(redact)
            consumer = Consumer(handler, binding, policy, subscription, order, redaction)
            if clash := next((other for other in self.consumers if other.name == consumer.name), None):
                raise ConfigError(
                    f"{clash.handler_name} and {consumer.handler_name} both consume {subscription.name!r} in the group "
                    f"{subscription.group!r}, so each would see only some messages. Give one of them its own group=."
                )
            self.consumers.append(consumer)
            return handler

        return register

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
        if topology not in ("apply", "check"):
            raise ConfigError(f'topology must be "apply" or "check"; got {topology!r}.')
        runtime = self.runtime_on(
            lambda health: self.broker(broker, options, health, declare=topology == "apply", state=state),
            Clock(),
            topology,
        )
        runtime.throughout = partial(serve_control_socket, self.agent, broker_identity(broker_url(broker)))
        return runtime

    def runtime_on(self, build: Callable[[Health], Broker], clock: Clock, topology: Topology = "apply") -> Runtime:
        """Returns a run of the app, as `running` does, on a broker and a clock of your own."""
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
                self._publisher.spans = spans_if_wanted()  # The lifespan may have set tracing up.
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
