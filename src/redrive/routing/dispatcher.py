"""Dispatch by type: one consumer that passes each message to the handler of its type."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Literal, NoReturn, TypeVar

from redrive.binding import Binding
from redrive.brokers.records import Delivery
from redrive.brokers.subscription import Subscription
from redrive.consumer import Consumer, Dispatch
from redrive.errors import BadMessage, ConfigError, Skip
from redrive.injection.signatures import accepts, is_async, name_of_handler
from redrive.policy.table import Policy
from redrive.routing.mount import Mount
from redrive.routing.selectors import (
    Field,
    Header,
    MessageType,
    RoutingKey,
    Selector,
    as_type,
    describe,
    for_codec,
    refuse_misspelt,
    type_reader,
    wildcard_matcher,
)
from redrive.routing.settings import ConsumerSettings, checked_policy
from redrive.telemetry.events import Noted
from redrive.telemetry.logs import log_event

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_MOST_TYPES_LOGGED = 100
_LONGEST_TYPE_SHOWN = 100


@dataclass(frozen=True, kw_only=True)
class DispatcherSettings(ConsumerSettings):
    """`by` says where the type is: `Field(name)`, `Header(name)`, `RoutingKey()`, or a function of the `Message`.

    A type that no handler takes is skipped, counted, and logged once. `unknown="invalid"` sets it aside instead.
    The other settings are those of `consumer`, and `policy` is for the types that have none of their own.
    """

    by: Selector
    unknown: Literal["skip", "invalid"] = "skip"

    def __post_init__(self) -> None:
        super().__post_init__()
        by = self.by
        is_function = callable(by) and not isinstance(by, type) and not is_async(by) and accepts(by, 1)
        if not is_function and not isinstance(by, Field | Header | RoutingKey):
            raise ConfigError(
                'by must be Field("type"), Header("type"), RoutingKey() or a plain function of the Message; '
                f"got {by!r}."
            )
        if self.batch:
            raise ConfigError(
                "A dispatcher cannot have batch=, since a key's messages of different types must run in turn. "
                "Use a consumer whose handler takes a list of a tagged union, as in list[Paid | Refunded]."
            )
        if self.unknown not in ("skip", "invalid"):
            raise ConfigError(f'unknown must be "skip" or "invalid"; got {self.unknown!r}.')


class Dispatcher:
    """A consumer with a handler for each type of message. `app.dispatcher` and `router.dispatcher` make one."""

    def __init__(self, settings: DispatcherSettings) -> None:
        self._settings = settings
        self._handlers: dict[MessageType, tuple[Callable[..., Any], Policy]] = {}
        self._tables: list[_Table] = []

    def on(self, type: str | int | Enum, *, policy: Policy | None = None) -> Callable[[_Handler], _Handler]:
        """Registers the decorated function as the handler of one type, and returns it unchanged.

        `policy` replaces the dispatcher's for this type. For several types, stack the decorator.
        """
        by, key = self._settings.by, as_type(type)
        if key is None:
            raise ConfigError('on takes a type that is a string or an integer, as in @orders.on("order.paid").')
        if isinstance(by, Header | RoutingKey) and not isinstance(key, str):
            raise ConfigError(f'The type {key} would never match, since {describe(by)} is text. Write "{key}".')
        chosen = checked_policy(self._settings.policy if policy is None else policy)

        def register(handler: _Handler) -> _Handler:
            if key in self._handlers:
                raise ConfigError(
                    f"{name_of_handler(self._handlers[key][0])} and {name_of_handler(handler)} both handle the type "
                    f"{key!r}. Keep one and have it call the other, or give the other a dispatcher with its own group=."
                )
            for table in self._tables:
                table.add(key, handler, chosen)
            self._handlers[key] = handler, chosen
            return handler

        return register

    def _mount(self, mount: Mount) -> None:
        for subscription in self._settings.subscriptions(mount.app_name):
            self._tables.append(table := _Table(self._settings, subscription, mount))
            for key, (handler, policy) in self._handlers.items():
                table.add(key, handler, policy)


class _Table:
    """A dispatcher's handlers, bound to one source in one app. It keeps the app's consumer up to date."""

    def __init__(self, settings: DispatcherSettings, subscription: Subscription, mount: Mount) -> None:
        self._by = for_codec(settings.by, settings.codec)
        self.__name__ = f"the dispatcher by {describe(self._by)}"
        self._settings = settings
        self._subscription = replace(subscription, needs_routing_key=isinstance(self._by, RoutingKey))
        self._mount = mount
        self._redact = mount.redactor(settings)
        self._read_type = type_reader(self._by, subscription.name, settings.codec)
        self._by_type: dict[MessageType, Consumer] = {}
        self._wildcards: list[tuple[Callable[[MessageType], object], Consumer]] = []
        self._logged: set[str] = set()
        self._logging = threading.Lock()
        mount.add(self._consumer())

    def add(self, key: MessageType, handler: Callable[..., Any], policy: Policy) -> None:
        self._by_type[key] = self._mount.build(handler, policy, self._settings, self._subscription)
        if isinstance(self._by, RoutingKey) and (matches := wildcard_matcher(key)):
            self._wildcards.append((matches, self._by_type[key]))
        self._mount.update(self._consumer())

    def __call__(self, delivery: Delivery) -> Any:
        key = self._read_type(delivery)
        return (self._by_type.get(key) or self._by_wildcard(key) or self._refuse(key)).binding.call(delivery)

    def _by_wildcard(self, key: MessageType) -> Consumer | None:
        return next((consumer for matches, consumer in self._wildcards if matches(key)), None)

    def _handler_of(self, delivery: Delivery) -> Consumer | None:
        key = self._read_type(delivery)
        return self._by_type.get(key) or self._by_wildcard(key)

    def _consumer(self) -> Consumer:
        settings, policy = self._settings, checked_policy(self._settings.policy)
        kinds = {consumer.binding.is_async for consumer in self._by_type.values()}
        needs_thread = self._needs_thread if len(kinds) > 1 else None
        binding = Binding(self.__call__, False not in kinds, self._decode, needs_thread=needs_thread)
        policies = {policy, *(consumer.policy for consumer in self._by_type.values())}
        delays = tuple(sorted({delay for one in policies for delay in one.later_delays()}))
        fate = "skipped" if settings.unknown == "skip" else "invalid"
        description = f"The type is {describe(self._by)}. A type that no handler takes is {fate}."
        return Consumer(
            self,
            binding,
            policy,
            replace(self._subscription, delays=delays),
            settings.order,
            self._redact,
            self._mount.on_dead_letter,
            Dispatch(self._by_type, self._choose, description, self._check, self._by),
            build=self._copy_for if self._subscription.pattern else None,
        )

    def _copy_for(self, subscription: Subscription) -> Consumer:
        """Returns this dispatcher's consumer of another source, without adding it to the app."""
        mount = replace(self._mount, consumers=[])
        table = _Table(self._settings, subscription, mount)
        for key, consumer in self._by_type.items():
            table.add(key, consumer.handler, consumer.policy)
        return mount.consumers[0]

    def _check(self) -> None:
        if not self._by_type:
            raise ConfigError(
                f"The dispatcher of {self._subscription.name!r} has no handlers, so it would handle no message. "
                "Import the module that calls its `on` before the app starts."
            )
        if isinstance(self._by, Field):
            refuse_misspelt(self._by, [consumer.binding.body_type for consumer in self._by_type.values()])

    def _choose(self, delivery: Delivery) -> Consumer | None:
        try:
            return self._handler_of(delivery)
        except Exception:  # The message's try raises it again, for the policy to judge.
            return None

    def _needs_thread(self, delivery: Delivery) -> bool:
        try:
            chosen = self._handler_of(delivery)
        except Exception:
            # The type may be readable a moment later, and either kind of handler can be started from a thread.
            return True
        return chosen is not None and not chosen.binding.is_async

    def _decode(self, delivery: Delivery) -> Any:
        chosen = self._handler_of(delivery)
        return chosen.binding.decode(delivery) if chosen else None

    def _refuse(self, key: MessageType) -> NoReturn:
        # A value this long is more likely a piece of a body than the name of a type.
        is_short = len(key) <= _LONGEST_TYPE_SHOWN if isinstance(key, str) else key.bit_length() <= 64
        shown = self._redact(repr(key)) if is_short else "(too long to show)"
        if self._settings.unknown == "invalid":
            raise BadMessage(f"No handler takes the type {shown}.")
        with self._logging:
            if shown not in self._logged and len(self._logged) < _MOST_TYPES_LOGGED:
                self._logged.add(shown)
                last = " Further unknown types will only be counted." * (len(self._logged) == _MOST_TYPES_LOGGED)
                text = f"{self._subscription.consumer}: no handler takes the type {shown}, so its messages are skipped."
                log_event(Noted(text + last, warning=True))
        raise Skip
