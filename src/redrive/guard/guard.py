"""The guard as its user sees it."""

import functools
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack

from redrive.clock import Clock
from redrive.current import current_try
from redrive.errors import ConfigError, GuardError
from redrive.guard.drivers.run_async import guard_async
from redrive.guard.drivers.run_sync import guard_sync
from redrive.guard.gate import Gate
from redrive.guard.parts.bulkhead import Bulkhead
from redrive.guard.settings import Layer, Options, Settings, resolve, updated
from redrive.guard.snapshot import GuardSnapshot

P = ParamSpec("P")
R = TypeVar("R")
Fallback = Callable[[GuardError], Any]

# Gates, since a guarded function keeps its gate alive but not its guard.
_gates: weakref.WeakSet[Gate] = weakref.WeakSet()
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    # A child's calls are no part of the try that forked it.
    current_try.set(None)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def live_guards() -> list[GuardSnapshot]:
    """A snapshot of every guard in the process, by name."""
    with _lock:
        gates = list(_gates)
    return [gate.snapshot() for gate in sorted(gates, key=lambda gate: gate.name)]


class Guard:
    """Protects one dependency. Use it as a decorator, on any number of sync and async functions.

    Its parts nest in one order: fallback, retry, breaker, rate limit, bulkhead, time-out, call.
    Async calls go by their event loop's time, unless `clock` is given.
    """

    def __init__(
        self, name: str, *, fallback: Fallback | None = None, clock: Clock | None = None, **options: Unpack[Options]
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ConfigError(f'A guard needs the name of its dependency, as in Guard("users", ...); got {name!r}.')
        self.name = name
        self._fallback = None if fallback is None else _checked(fallback)
        self._above: Layer = {}
        self._below: Layer = {}
        self.given: Layer = {}
        self.given, settings = self._with(options)
        self._gate = Gate(name, settings, clock)
        with _lock:
            _gates.add(self._gate)

    def __repr__(self) -> str:
        return f"Guard({self.name!r})"

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        return self._wrap(function, self._fallback)

    def with_fallback(self, fallback: Fallback) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """A decorator whose calls return `fallback(failure)` where they would raise that `GuardError`."""
        return functools.partial(self._wrap, fallback=_checked(fallback))

    def configure(self, **options: Unpack[Options]) -> None:
        """Changes these settings from the next call on. The breaker keeps its state, and calls their slots."""
        with _lock:
            self.given, settings = self._with(options)
            self._gate.apply(settings)

    def overlay(self, above: Layer, below: Layer) -> None:
        """Takes a settings file's values: those that beat the code's, and those that the code beats."""
        with _lock:
            self._gate.apply(resolve(below, self.given, above))
            self._above, self._below = above, below

    def reset(self) -> None:
        """Closes the circuit and forgets past calls, as a test may want."""
        self._gate.reset()

    def snapshot(self) -> GuardSnapshot:
        return self._gate.snapshot()

    def _with(self, options: Options) -> tuple[Layer, Settings]:
        try:
            given = updated(self.given, options)
            resolve(given)  # A fault that a file hides now would show when the file changed.
            if options.get("queue") and not isinstance(given.get("concurrency"), int):
                shared = isinstance(given.get("concurrency"), Bulkhead)
                raise ConfigError("give queue= to its Bulkhead instead." if shared else "queue needs a concurrency.")
            return given, resolve(self._below, given, self._above)
        except ConfigError as error:
            raise ConfigError(f"Guard {self.name!r}: {error}") from None

    def _wrap(self, function: Callable[P, R], fallback: Fallback | None) -> Callable[P, R]:
        if isinstance(function, staticmethod | classmethod):
            raise ConfigError(f"Put @{type(function).__name__} above the decorator of guard {self.name!r}.")
        if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"Guard {self.name!r} protects functions, and not generators; got {function!r}.")
        is_async = _is_async(function)
        if not is_async and _is_async(fallback):
            raise ConfigError(f"Guard {self.name!r}: a plain function cannot have an async fallback.")
        driver: Callable[..., Any] = guard_async if is_async else guard_sync
        return functools.wraps(function)(driver(self._gate, function, fallback))


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _checked(fallback: Fallback) -> Fallback:
    """A wrong fallback would otherwise be found only in an outage."""
    try:
        inspect.signature(fallback).bind(None)
    except TypeError:
        raise ConfigError(
            f"A fallback is a function of one argument, the failure, as in `lambda failure: []`; got {fallback!r}."
        ) from None
    except ValueError:  # Some built-ins have no signature.
        pass
    return fallback
