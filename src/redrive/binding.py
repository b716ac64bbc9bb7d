"""Fills a handler's parameters from a delivery, by their annotations."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from redrive.brokers.records import Delivery
from redrive.codecs import Codec
from redrive.codecs.annotations import allows_none, resolve, sole_type
from redrive.errors import BadMessage, ConfigError
from redrive.message import Headers, Message
from redrive.policy.matchers import spares_message

Reader = Callable[[Delivery], Any]
OrderBy = Callable[[Any], Hashable]


@dataclass(frozen=True, slots=True)
class Binding:
    """A handler, prepared to be called with a delivery."""

    # This calls the handler. For an `async def` it returns the coroutine.
    call: Reader
    is_async: bool
    # This returns the decoded body, as the handler would get it.
    decode: Reader


def bind(handler: Callable[..., Any], source: str, codec: Codec, order_by: OrderBy | None) -> Binding:
    """Reads a handler's signature and returns its binding. A signature that cannot be filled raises `ConfigError`."""
    positional: list[Reader] = []
    named: dict[str, Reader] = {}
    decode: Reader | None = None
    for parameter, kind in _parameters(handler):
        if kind is Message:
            reader = message_reader(source)
        elif decode is None:
            body = _Body(kind, codec)
            reader = decode = body.given_to(None)
        else:
            raise ConfigError(
                f"{name_of_handler(handler)} has two body parameters, the second being {parameter.name!r}. "
                "Keep one, beside an optional `message: Message`, or give the other a default."
            )
        if parameter.kind is parameter.KEYWORD_ONLY:
            named[parameter.name] = reader
        else:
            positional.append(reader)

    call = body.given_to(handler) if positional == [decode] and not named else _caller(handler, positional, named)
    decode = decode or _Body(Any, codec).given_to(None)
    if order_by:
        call = _checking_order(call, decode, order_by)
    return Binding(call, is_async(handler), decode)


def name_of_handler(handler: Callable[..., Any]) -> str:
    """Returns a handler's name for logs and errors."""
    return getattr(handler, "__name__", type(handler).__name__)


def _layers(handler: Any) -> Iterator[Any]:
    """The handler, and then what each partial, decorator or callable object calls, down to a plain function."""
    yield handler
    if isinstance(handler, functools.partial):
        yield from _layers(handler.func)
    elif hasattr(handler, "__wrapped__"):
        yield from _layers(handler.__wrapped__)
    elif inspect.ismethod(handler):
        yield from _layers(handler.__func__)
    elif inspect.isclass(handler):
        yield from _layers(handler.__init__)
    elif not inspect.isroutine(handler):
        yield from _layers(handler.__call__)


def is_async(handler: Any) -> bool:
    """Whether calling the handler returns a coroutine.

    Decorators are not looked through, since a plain one may itself run the coroutine that it wraps.
    """
    if isinstance(handler, functools.partial):
        return is_async(handler.func)
    return inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(type(handler).__call__)


def _parameters(handler: Callable[..., Any]) -> list[tuple[inspect.Parameter, Any]]:
    """Returns the parameters that redrive must fill, with their annotations. The others keep their defaults."""
    name = name_of_handler(handler)
    layers = list(_layers(handler))
    function = layers[-1]
    called = (function, type(function).__call__)
    if any(map(inspect.isgeneratorfunction, called)) or any(map(inspect.isasyncgenfunction, called)):
        raise ConfigError(f"{name} is a generator, so calling it would run nothing. Publish instead of yielding.")
    bound = {keyword for layer in layers if isinstance(layer, functools.partial) for keyword in layer.keywords}
    found = [
        (parameter, parameter.empty if parameter.name in bound else _resolve(parameter, function, name))
        for parameter in inspect.signature(handler).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    found = [(parameter, Message if sole_type(kind) is Message else kind) for parameter, kind in found]
    has_envelope = any(kind is Message for _, kind in found)
    has_body = any(kind is not Message and parameter.default is parameter.empty for parameter, kind in found)
    filled: list[tuple[inspect.Parameter, Any]] = []
    skipped = False
    for parameter, kind in found:
        optional = parameter.default is not parameter.empty and kind is not Message
        if optional and (has_body or kind is parameter.empty):
            skipped = True
        elif kind is parameter.empty:
            raise ConfigError(
                f"{name}'s parameter {parameter.name!r} has no annotation, so we cannot tell what to pass. "
                f"Write `{parameter.name}: dict`, or use bytes, str, Message or your own type."
            )
        elif optional and has_envelope and parameter.default is not None:
            raise ConfigError(
                f"We cannot tell whether {parameter.name!r} is the body that {name} wants. If it is, remove its "
                "default; if not, add a parameter for the body, such as `body: bytes | None`."
            )
        else:
            has_body |= optional
            filled.append((parameter.replace(kind=parameter.KEYWORD_ONLY) if skipped else parameter, kind))
    return filled


def _resolve(parameter: inspect.Parameter, function: Any, name: str) -> Any:
    try:
        # Annotations are resolved one at a time, since others may name types that only the type checker has.
        return resolve(parameter.annotation, getattr(function, "__globals__", {}))
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        if parameter.default is not parameter.empty:
            return parameter.empty
        raise ConfigError(
            f"The annotation of {name}'s parameter {parameter.name!r} cannot be read: {error}. "
            "Define or import that type at the top of the module, above the handler."
        ) from None


def _caller(handler: Callable[..., Any], positional: list[Reader], named: dict[str, Reader]) -> Reader:
    if len(positional) == 1 and not named:
        (read,) = positional
        return lambda delivery: handler(read(delivery))
    return lambda delivery: handler(
        *[read(delivery) for read in positional], **{name: read(delivery) for name, read in named.items()}
    )


def _checking_order(call: Reader, decode: Reader, order_by: OrderBy) -> Reader:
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
        Headers(delivery.headers),
        source,
        delivery.tries.failed + 1,
        delivery.replayed,
        delivery.shard.partition,
        delivery.position,
        delivery.shard.source,
        delivery.shard.message_id(delivery),
        *delivery.shard.envelope(delivery),
    )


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
