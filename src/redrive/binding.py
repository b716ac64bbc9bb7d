"""Fills a handler's parameters from a delivery, by their annotations."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from redrive.brokers.records import Delivery
from redrive.codecs import Codec
from redrive.codecs.annotations import allows_none
from redrive.errors import BadMessage, ConfigError
from redrive.injection.depends import Depends
from redrive.injection.layers import Middleware, Overrides, Recipe, layered_call
from redrive.injection.signatures import (
    caller,
    check_envelopes,
    handler_parameters,
    is_async,
    is_injected,
    name_of_handler,
)
from redrive.message import Headers, Message
from redrive.policy.matchers import spares_message

Reader = Callable[[Delivery], Any]
OrderBy = Callable[[Any], Hashable]
_NO_HEADERS = Headers()


@dataclass(frozen=True, slots=True)
class Binding:
    """A handler, prepared to be called with a delivery."""

    # This calls the handler. For an `async def` it returns the coroutine.
    call: Reader
    is_async: bool
    # This returns the decoded body, as the handler would get it.
    decode: Reader
    body_type: Any = Any
    # A dispatcher that has both plain and async handlers is not `is_async`, and this says which kind a delivery gets.
    needs_thread: Callable[[Delivery], bool] | None = None
    # A dispatcher has none, since each of its handlers has its own binding.
    codec: Codec | None = None

    def either(self, if_async: Reader, if_plain: Reader) -> Reader:
        """Returns the function that passes each delivery to one of these two, by the kind of its handler."""
        if needs_thread := self.needs_thread:
            return lambda delivery: (if_plain if needs_thread(delivery) else if_async)(delivery)
        return if_async if self.is_async else if_plain


def bind(
    handler: Callable[..., Any],
    source: str,
    codec: Codec,
    order_by: OrderBy | None,
    middleware: Sequence[Middleware] = (),
    overrides: Overrides = MappingProxyType({}),
) -> Binding:
    """Reads a handler's signature and returns its binding. A signature that cannot be filled raises `ConfigError`."""
    parameters = handler_parameters(handler)
    bodies = [(parameter, kind) for parameter, kind in parameters if not is_injected(kind)]
    if len(bodies) > 1:
        raise ConfigError(
            f"{name_of_handler(handler)} has two body parameters, the second being {bodies[1][0].name!r}. "
            "Keep one, beside an optional `message: Message`, or give the other a default."
        )
    check_envelopes(handler, parameters, Message)
    body_type = bodies[0][1] if bodies else Any
    body = _Body(body_type, codec)
    decode, read_message = body.given_to(None), message_reader(source)

    if middleware or any(isinstance(kind, Depends) for _, kind in parameters):
        call = layered_call(Recipe(handler, parameters, middleware, read_message, decode), overrides)
    elif bodies and len(parameters) == 1 and bodies[0][0].kind is not inspect.Parameter.KEYWORD_ONLY:
        call = body.given_to(handler)
    else:
        call = caller(handler, [(found, read_message if kind is Message else decode) for found, kind in parameters])
    if order_by:
        call = checking_order(call, decode, order_by)
    return Binding(call, is_async(handler), decode, body_type, codec=codec)


def checking_order(call: Reader, decode: Reader, order_by: OrderBy) -> Reader:
    """Wraps a call so that a message whose order function raises fails with that error, and does not run."""

    def checked(delivery: Delivery) -> Any:
        if delivery.lane is None:
            hash(order_by(decode(delivery)))
        return call(delivery)

    return checked


def message_reader(source: str) -> Reader:
    """Returns the function that makes a delivery's `Message`."""
    return lambda delivery: Message(
        delivery.body,
        delivery.key,
        Headers(delivery.headers) if delivery.headers else _NO_HEADERS,
        source,
        delivery.tries.failed + 1,
        delivery.replayed,
        delivery.shard.partition,
        delivery.position,
        delivery.shard.source,
        delivery.shard.message_id(delivery),
        *delivery.shard.envelope(delivery),
    )


def body_reader(kind: Any, codec: Codec) -> Reader:
    """Returns the function that decodes a delivery's body into `kind`."""
    return _Body(kind, codec).given_to(None)


class _Body:
    """Decodes a delivery's body into one annotation."""

    def __init__(self, kind: Any, codec: Codec) -> None:
        self._decode = codec.decoder(kind)
        self._optional = allows_none(kind)

    def given_to(self, receiver: Callable[[Any], Any] | None) -> Reader:
        """A reader that returns the body, or else what `receiver` makes of it, which saves each message a call."""
        decode, optional = self._decode, self._optional

        def read(delivery: Delivery) -> Any:
            value = delivery.body
            if value is not None:
                try:
                    value = decode(value, delivery.headers)
                except Exception as error:
                    if isinstance(error, BadMessage) or spares_message(error):
                        raise
                    # The error's own text may quote the body.
                    raise BadMessage(f"The body does not decode: {type(error).__name__}") from None
            elif not optional:
                raise BadMessage("The message has no body. To handle these, annotate the parameter as `... | None`.")
            return value if receiver is None else receiver(value)

        return read
