"""Reads the signatures of handlers and dependencies, and prepares calls of them."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from redrive.codecs.annotations import resolve, sole_type
from redrive.errors import ConfigError
from redrive.injection.depends import Depends, as_marker, marker_in
from redrive.message import Message

# Each parameter to fill, with what it wants: `Message`, a `Depends`, or else the type of the body.
Parameters = Sequence[tuple[inspect.Parameter, Any]]
_From = TypeVar("_From")
# What a batch handler asks for in place of a `Message`.
MESSAGES = list[Message]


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


def unwrapped(function: Callable[..., Any]) -> Any:
    """Returns the plain function behind any partials, decorators and callable objects."""
    return list(_layers(function))[-1]


def accepts(function: Callable[..., object], count: int) -> bool:
    """Whether the function can be called with that many positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature to inspect.
        pass
    return True


def handler_parameters(handler: Callable[..., Any]) -> Parameters:
    """Returns the parameters of a handler that redrive must fill. The others keep their defaults."""
    name, function = name_of_handler(handler), unwrapped(handler)
    called = (function, type(function).__call__)
    if any(map(inspect.isgeneratorfunction, called)) or any(map(inspect.isasyncgenfunction, called)):
        raise ConfigError(f"{name} is a generator, so calling it would run nothing. Publish instead of yielding.")
    found = _annotated_parameters(handler)
    has_envelope = any(kind in (Message, MESSAGES) for _, kind in found)
    has_body = any(not is_injected(kind) and parameter.default is parameter.empty for parameter, kind in found)
    filled: list[tuple[inspect.Parameter, Any]] = []
    skipped = False
    for parameter, kind in found:
        optional = parameter.default is not parameter.empty and not is_injected(kind)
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


def dependency_parameters(dependency: Callable[..., Any]) -> Parameters:
    """Returns the parameters of a dependency that redrive must fill. The others keep their defaults."""
    try:
        inspect.signature(dependency)
    except ValueError:  # Some built-in functions, such as `dict`, have no signature to inspect.
        return []
    filled: list[tuple[inspect.Parameter, Any]] = []
    for place, (parameter, kind) in enumerate(_annotated_parameters(dependency)):
        if is_injected(kind):
            filled.append((parameter.replace(kind=parameter.KEYWORD_ONLY) if place > len(filled) else parameter, kind))
        elif parameter.default is parameter.empty:
            raise ConfigError(
                f"We cannot tell what to pass as {parameter.name!r} to the dependency {name_of_handler(dependency)}. "
                "Annotate it as Message or with Depends, or give it a default."
            )
    return filled


def is_injected(kind: Any) -> bool:
    """Whether a parameter wants the `Message`, a batch's or a dependency, and not the body."""
    return kind in (Message, MESSAGES) or isinstance(kind, Depends)


def check_envelopes(function: Callable[..., Any], parameters: Parameters, given: Any) -> None:
    """Raises `ConfigError` if a parameter wants one `Message` where a list is `given`, or the other way round."""
    for parameter, kind in parameters:
        if kind in (Message, MESSAGES) and kind != given:
            has, right = ("has no batch=", "Message") if given is Message else ("has batch=", "list[Message]")
            raise ConfigError(
                f"The consumer that calls {name_of_handler(function)} {has}, so annotate {parameter.name!r} as {right}."
            )


def _annotated_parameters(function: Callable[..., Any]) -> Parameters:
    layers = list(_layers(function))
    bound = {keyword for layer in layers if isinstance(layer, functools.partial) for keyword in layer.keywords}

    def wanted(parameter: inspect.Parameter) -> Any:
        if parameter.name in bound:
            return parameter.empty
        if marker := as_marker(parameter.default):
            return marker
        kind = _resolve(parameter, layers[-1], name_of_handler(function))
        return marker_in(kind) or (Message if sole_type(kind) is Message else kind)

    return [
        (parameter, wanted(parameter))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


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


def caller(
    function: Callable[..., Any], arguments: Sequence[tuple[inspect.Parameter, Callable[[_From], Any]]]
) -> Callable[[_From], Any]:
    """Returns a call of `function` that reads each argument from one source, with the reader beside it."""
    named = {parameter.name: read for parameter, read in arguments if parameter.kind is parameter.KEYWORD_ONLY}
    positional = [read for parameter, read in arguments if parameter.name not in named]
    # The usual signatures are spelt out, since unpacking costs more than the rest of the call.
    match positional:
        case [] if not named:
            return lambda _: function()
        case [first] if not named:
            return lambda source: function(first(source))
        case [first, second] if not named:
            return lambda source: function(first(source), second(source))
    return lambda source: function(
        *[read(source) for read in positional], **{name: read(source) for name, read in named.items()}
    )
