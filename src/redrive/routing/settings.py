"""The settings of a consumer. They are declared here alone, for apps, routers and dispatchers alike."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from redrive.batch import Batch
from redrive.brokers.subscription import Address, Subscription, checked_address
from redrive.codecs import Codec, Json
from redrive.consumer import Order, order_kind
from redrive.errors import ConfigError
from redrive.injection.layers import Middleware, checked_middleware
from redrive.policy.table import Policy
from redrive.telemetry.redact import Redact
from redrive.values import Duration, checked_name, optional_seconds, whole_number

_JSON = Json()


class _Default(int):
    """A default that can be told from the same number given by the user."""


_DEFAULT_CONCURRENCY = _Default(64)


@dataclass(frozen=True)
class ConsumerSettings:
    """`source` is a topic's name, or a `redrive.rabbitmq.Queue`. A list of sources is shorthand for a consumer on each.
    So is a compiled pattern on Kafka, for every topic whose whole name it matches, now or later.

    `policy` says what each error means, and errors that it does not match get the default policy. `group` is the
    consumer group, which is the app's name unless given. `codec` decodes bodies, as JSON unless given.

    `order` says which messages run one at a time, in order: those of a `"key"`, those of a `"partition"`, or those for
    which a function of the decoded body gives the same value. With `None` there is no order. `concurrency` is how many
    tries run at once in one process. A try that outlasts `timeout` fails with `TimedOut`, and `None` is no limit.

    `retry`, `invalid` and `error` rename the failure destinations, which are `SOURCE.GROUP.retry` and so on.
    `retry_group` reads the retry destination in place of `group`. `max_messages` and `max_bytes` bound what is held in
    memory. `redact` replaces the app's, and `middleware` runs inside the app's and the router's.

    A dead letter keeps its place: later messages of its key are parked until it is replayed or discarded.
    `park_for` limits that wait, and `None` is no limit. With 0 they go on at once, and a replay runs out of order.

    Once `brake` messages in a row have failed their first try, the consumer acts as in an outage, whatever the
    error: tries are free and nothing is set aside. `None` switches that off.

    With `batch`, the handler takes a list of bodies, and `concurrency` and `timeout` apply to whole batches.
    """

    source: Address | re.Pattern[str] | Sequence[Address | re.Pattern[str]]
    _: KW_ONLY
    policy: Policy | None = None
    group: str | None = None
    order: Order = "key"
    concurrency: int = _DEFAULT_CONCURRENCY
    timeout: Duration | None = 300
    codec: Codec = _JSON
    retry: Address | None = None
    invalid: Address | None = None
    error: Address | None = None
    retry_group: str | None = None
    redact: Redact | None = None
    max_messages: int = 100_000
    max_bytes: int = 64 * 2**20
    park_for: Duration | None = None
    brake: int | None = 100
    batch: Batch | None = None
    middleware: Sequence[Middleware] = ()

    def __post_init__(self) -> None:
        if callable(self.source):
            raise ConfigError('The decorator needs its source, as in @app.consumer("orders").')
        if isinstance(self.codec, type) or not isinstance(self.codec, Codec):
            raise ConfigError(
                f"codec must be an object with decoder() and encode(), such as Json(); got {self.codec!r}."
            )
        if not isinstance(self.batch, Batch | None):
            raise ConfigError(f"batch must be a Batch, as in batch=Batch(1000); got {self.batch!r}.")
        checked_middleware(self.middleware)

    def subscriptions(self, app_name: str) -> list[Subscription]:
        """Returns a checked subscription for each source."""
        sources = self.source if isinstance(self.source, list | tuple) else [self.source]
        if not sources:
            raise ConfigError("The list of sources is empty, so there would be nothing to consume.")
        return [self._subscription(source, app_name) for source in sources]

    def _subscription(self, source: Any, app_name: str) -> Subscription:
        pattern = self._checked_pattern(source) if isinstance(source, re.Pattern) else None
        subscription = Subscription(
            source=f"/{pattern.pattern}/" if pattern else checked_address(source, "The source"),
            pattern=pattern,
            group=app_name if self.group is None else checked_name(self.group, "group"),
            order=order_kind(self.order),
            concurrency=int(whole_number(self.concurrency, "concurrency", least=1)),
            has_default_concurrency=self.concurrency is _DEFAULT_CONCURRENCY,
            timeout=optional_seconds(self.timeout, "timeout"),
            max_messages=whole_number(self.max_messages, "max_messages", least=1),
            max_bytes=whole_number(self.max_bytes, "max_bytes", least=1),
            delays=checked_policy(self.policy).later_delays(),
            retry=None if self.retry is None else checked_address(self.retry, "retry"),
            invalid=None if self.invalid is None else checked_address(self.invalid, "invalid"),
            error=None if self.error is None else checked_address(self.error, "error"),
            retry_group=None if self.retry_group is None else checked_name(self.retry_group, "retry_group"),
            park_for=optional_seconds(self.park_for, "park_for"),
            brake=None if self.brake is None else whole_number(self.brake, "brake", least=1),
            batch=self.batch,
        )
        if subscription.timeout == 0:
            raise ConfigError("timeout=0 would fail every message. Use None for no limit.")
        subscription.refuse_loops()
        return subscription

    def _checked_pattern(self, pattern: re.Pattern[Any]) -> re.Pattern[str]:
        if not isinstance(pattern.pattern, str):
            raise ConfigError("A pattern of topics must be compiled from text, and not from bytes.")
        if self.retry is not None:
            raise ConfigError("A pattern cannot have retry=, since each topic that it matches needs its own retries.")
        return pattern


def checked_policy(policy: Policy | None) -> Policy:
    """Returns the policy, or the default one for `None`."""
    if not isinstance(policy, Policy | None):
        raise ConfigError(f"policy must be a Policy, as in Policy(Rule(...)); got a {type(policy).__name__}.")
    return policy or Policy()
