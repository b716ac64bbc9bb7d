"""Fills a batch handler's parameters from a list of deliveries, by their annotations."""

import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any, cast

from redrive.binding import Binding, OrderBy, Reader, body_reader, checking_order, message_reader
from redrive.brokers.records import Delivery
from redrive.codecs import Codec
from redrive.current import CurrentTry, current_try
from redrive.errors import BatchFailed, ConfigError
from redrive.injection.layers import Middleware, Overrides, Recipe, layered_call
from redrive.injection.signatures import MESSAGES, handler_parameters, is_async, is_injected, name_of_handler


class Undecodable(Exception):
    """Some of a batch's bodies do not decode, so its handler was not called. `places` are their indexes."""

    def __init__(self, places: list[int]) -> None:
        super().__init__(f"{len(places):,} of the batch's bodies do not decode")
        self.places = places


def bind_batch(
    handler: Callable[..., Any],
    source: str,
    codec: Codec,
    order_by: OrderBy | None,
    middleware: Sequence[Middleware],
    overrides: Overrides,
) -> Binding:
    """As `bind`, but the binding's `call` takes a list of deliveries."""
    parameters = handler_parameters(handler)
    name, bodies = name_of_handler(handler), [kind for _, kind in parameters if not is_injected(kind)]
    is_list = all(list in (kind, typing.get_origin(kind)) or typing.get_origin(kind) is Sequence for kind in bodies)
    if len(bodies) > 1 or not is_list or not (bodies or any(kind == MESSAGES for _, kind in parameters)):
        raise ConfigError(
            f"{name} has batch=, so it must take one list of bodies, as in `orders: list[Order]`, "
            "or `messages: list[Message]`, or both."
        )
    body_type = next(iter(typing.get_args(bodies[0])), Any) if bodies else Any
    decode, read_message = body_reader(body_type, codec), message_reader(source)
    read_bodies = _all_or_none(checking_order(decode, decode, order_by) if order_by else decode)

    def read_messages(deliveries: Any) -> Any:
        return list(map(read_message, deliveries))

    recipe = Recipe(_noting_failures(handler), parameters, middleware, read_messages, read_bodies, MESSAGES)
    return Binding(layered_call(recipe, overrides), is_async(handler), decode, body_type, codec=codec)


def check_inherited_middleware(middleware: Sequence[Middleware], handler: Callable[..., Any]) -> None:
    """Refuses an app's or a router's middleware that was not written for batches, since it expects one `Message`."""
    for one in middleware:
        parameter = next(iter(inspect.signature(one).parameters.values()))
        if "list[" not in str(parameter.annotation):
            raise ConfigError(
                f"{name_of_handler(handler)} has batch=, so the middleware {name_of_handler(one)} would be given a "
                f"list. Annotate its parameter as `{parameter.name}: Message | list[Message]` and handle both, or "
                "move it to a Router of the consumers that have no batch."
            )


def _all_or_none(decode: Reader) -> Callable[[Any], list[Any]]:
    def fails(delivery: Delivery) -> bool:
        try:
            decode(delivery)
        except Exception:
            return True
        return False

    def read(deliveries: list[Delivery]) -> list[Any]:
        try:
            return list(map(decode, deliveries))
        except Exception:
            if len(deliveries) == 1:
                raise
            raise Undecodable([place for place, each in enumerate(deliveries) if fails(each)]) from None

    return read


def _noting_failures(handler: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps `BatchFailed` from the middleware and dependencies, which would roll back the messages that succeeded."""

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        try:
            return await handler(*args, **kwargs)
        except BatchFailed as failed:
            return cast(CurrentTry, current_try.get()).partly_failed(failed)

    def call_plain(*args: Any, **kwargs: Any) -> Any:
        try:
            return handler(*args, **kwargs)
        except BatchFailed as failed:
            return cast(CurrentTry, current_try.get()).partly_failed(failed)

    return functools.wraps(handler, updated=())(call_async if is_async(handler) else call_plain)
