"""A router: consumers that are declared in one module and run by an app in another."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from redrive.errors import ConfigError
from redrive.injection.layers import Middleware, checked_middleware
from redrive.routing.dispatcher import Dispatcher, DispatcherSettings
from redrive.routing.mount import Mount
from redrive.routing.settings import ConsumerSettings, checked_policy

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_Arguments = ParamSpec("_Arguments")
_Settings = TypeVar("_Settings")
_Result = TypeVar("_Result")


class Decorator(Protocol):
    """A decorator that returns its function unchanged."""

    def __call__(self, handler: _Handler, /) -> _Handler:
        """Registers the handler."""


def _takes(
    settings: Callable[_Arguments, _Settings],
) -> Callable[[Callable[[Any, _Settings], _Result]], Callable[Concatenate[Any, _Arguments], _Result]]:
    """Gives a method the parameters of a settings class, for callers, type checkers and `help`."""

    def decorate(method: Callable[[Any, _Settings], _Result]) -> Callable[Concatenate[Any, _Arguments], _Result]:
        def call(self: Any, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
            return method(self, settings(*args, **kwargs))

        own = inspect.signature(method)
        parameters = [own.parameters["self"], *inspect.signature(settings).parameters.values()]
        vars(call)["__signature__"] = own.replace(parameters=parameters)
        call.__name__, call.__qualname__ = method.__name__, method.__qualname__
        call.__doc__ = f"{inspect.getdoc(method)}\n\n{inspect.getdoc(settings)}"
        return call

    return decorate


class Router:
    """Declares consumers without an app. They run once an app includes the router, with `app.include(router)`.

    Its `middleware` runs inside the app's, and only around its own consumers.
    """

    def __init__(self, *, middleware: Sequence[Middleware] = ()) -> None:
        self._middleware = checked_middleware(middleware)
        # Every declaration is applied to every mount, whichever of the two comes first.
        self._declarations: list[Callable[[Mount], None]] = []
        self._mounts: list[Mount] = []

    @_takes(ConsumerSettings)
    def consumer(self, settings: ConsumerSettings) -> Decorator:
        """Registers the decorated function as the handler of `source`, and returns it unchanged."""
        self._check(settings)

        def register(handler: _Handler) -> _Handler:
            def add_to(mount: Mount) -> None:
                for subscription in settings.subscriptions(mount.app_name):
                    mount.add(mount.build(handler, checked_policy(settings.policy), settings, subscription))

            self._declare(add_to)
            return handler

        return register

    @_takes(DispatcherSettings)
    def dispatcher(self, settings: DispatcherSettings) -> Dispatcher:
        """Declares one consumer of `source` that has a handler for each type of message. Add them with its `on`."""
        self._check(settings)
        dispatcher = Dispatcher(settings)
        self._declare(dispatcher._mount)  # noqa: SLF001
        return dispatcher

    def include(self, router: "Router") -> None:
        """Takes in a router's consumers, and those that it declares later."""
        if not isinstance(router, Router) or hasattr(router, "running"):
            raise ConfigError(f"include takes a Router, as in app.include(billing); got {type(router).__name__}.")
        self._declare(router._mount)  # noqa: SLF001

    def _check(self, settings: ConsumerSettings) -> None:
        """Reports a bad setting at the line that gave it, even if no app has included this router yet."""
        settings.subscriptions(self._mounts[0].app_name if self._mounts else "APP")

    def _declare(self, declaration: Callable[[Mount], None]) -> None:
        for mount in self._mounts:
            declaration(mount)
        self._declarations.append(declaration)

    def _mount(self, outer: Mount) -> None:
        if self in outer.routers:
            raise ConfigError("A router includes itself, directly or through another. Remove one of the includes.")
        mount = replace(outer, middleware=(*outer.middleware, *self._middleware), routers=(*outer.routers, self))
        self._mounts.append(mount)
        for declaration in self._declarations:
            declaration(mount)
