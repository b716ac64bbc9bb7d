"""The public `Guard` class, and the list of the guards in this process."""

import functools
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, ParamSpec, TypeVar, Unpack

from redrive.clock import Clock
from redrive.current import current_try
from redrive.errors import ConfigError, GuardError
from redrive.guard.core import GuardCore
from redrive.guard.drivers.run_async import guard_async
from redrive.guard.drivers.run_sync import guard_sync
from redrive.guard.parts.bulkhead import Bulkhead
from redrive.guard.settings import Layer, Options, Settings, resolve, updated
from redrive.guard.snapshot import GuardSnapshot
from redrive.guard.tenants import ParentCore, Tenant

P = ParamSpec("P")
R = TypeVar("R")
Fallback = Callable[[GuardError], Any]

# This holds cores, because a guarded function keeps its core alive but not its `Guard`.
_cores: weakref.WeakSet[GuardCore] = weakref.WeakSet()
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    # A forked child's calls do not belong to the try that forked it.
    current_try.set(None)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def live_guards() -> list[GuardSnapshot]:
    """Returns a snapshot of every guard in the process, sorted by name."""
    with _lock:
        cores = list(_cores)
    return [core.snapshot() for core in sorted(cores, key=lambda core: core.name)]


class Guard:
    """Protects one dependency. Use it as a decorator, on any number of sync and async functions.

    Its parts nest in one order: fallback, retry, breaker, rate limit, bulkhead, time-out, call. Each part is off
    unless it is given. A call that does not succeed raises a `GuardError`, or returns `fallback(that_error)`.

    `timeout` limits each try. `concurrency` is how many calls run at once, or a `Bulkhead` that several guards share,
    and `queue` is how many more may wait. `rate` is calls a second, or a `Rate`. `breaker` refuses calls while too many
    are failing. `retry` repeats a call whose error matches `retry_on`, which is `Unavailable` unless given. An error
    that matches `passthrough` is the caller's fault, so it is raised as it is and not counted.

    Async calls go by their event loop's time, unless `clock` is given.
    """

    def __init__(
        self, name: str, *, fallback: Fallback | None = None, clock: Clock | None = None, **options: Unpack[Options]
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ConfigError(f'A guard needs the name of its dependency, as in Guard("users", ...); got {name!r}.')
        self.name = name
        self._fallback = None if fallback is None else _checked_fallback(fallback)
        self._above: Layer = {}
        self._below: Layer = {}
        self.given: Layer = {}
        self.given, settings = self._merged_with(options)
        self._core: GuardCore = ParentCore(name, settings, clock)
        with _lock:
            _cores.add(self._core)

    def __repr__(self) -> str:
        return f"Guard({self.name!r})"

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        """Wraps a function in this guard."""
        return self._wrap(function, self._fallback)

    def with_fallback(self, fallback: Fallback) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Returns a decorator whose calls return `fallback(failure)` in place of raising that `GuardError`."""
        return functools.partial(self._wrap, fallback=_checked_fallback(fallback))

    def per(self, tenant: Tenant, *, label: str | None = None) -> "Guard":
        """Returns a guard for one tenant, with this guard's settings and its own breaker, bulkhead and rate limit.

        Call it for each message: idle tenants are forgotten. The guard's name holds a hash of `tenant`, so that a key
        or a URL stays out of logs. A `label` is shown beside the hash as it is.
        """
        if not isinstance(self._core, ParentCore):
            raise ConfigError(f"Guard {self.name!r} is already a tenant's. Join the two tenants into one string.")
        return _TenantGuard(self._core.tenant(tenant, label), self._fallback)

    def configure(self, **options: Unpack[Options]) -> None:
        """Changes these settings from the next call on.

        The breaker keeps its state, and running calls keep their slots.
        """
        with _lock:
            self.given, settings = self._merged_with(options)
            self._core.apply(settings)

    def overlay(self, above: Layer, below: Layer) -> None:
        """Applies a settings file's values: `above` overrides the code's settings, and `below` gives defaults."""
        with _lock:
            self._core.apply(resolve(below, self.given, above))
            self._above, self._below = above, below

    def reset(self) -> None:
        """Closes the circuit and forgets past calls, as a test may want."""
        self._core.reset()

    def snapshot(self) -> GuardSnapshot:
        """Returns a read-only copy of the guard's settings, state and counts."""
        return self._core.snapshot()

    def _merged_with(self, options: Options) -> tuple[Layer, Settings]:
        try:
            given = updated(self.given, options)
            resolve(given)  # The code's settings are checked alone too, since the file may stop overriding a bad one.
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
        return functools.wraps(function)(driver(self._core, function, fallback))


class _TenantGuard(Guard):
    """What `Guard.per` returns: a handle on one tenant's core, with no settings of its own."""

    def __init__(self, core: GuardCore, fallback: Fallback | None) -> None:
        self.name, self._core, self._fallback, self.given = core.name, core, fallback, {}

    def _refuse_settings(self, *layers: object, **options: object) -> NoReturn:
        raise ConfigError(f"Guard {self.name!r} takes its settings from the guard that it came from. Change that one.")

    configure = overlay = _refuse_settings


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _checked_fallback(fallback: Fallback) -> Fallback:
    """Checks a fallback's signature now, since a wrong one would otherwise be found only in an outage."""
    try:
        inspect.signature(fallback).bind(None)
    except TypeError:
        raise ConfigError(
            f"A fallback is a function of one argument, the failure, as in `lambda failure: []`; got {fallback!r}."
        ) from None
    except ValueError:  # Some built-ins have no signature.
        pass
    return fallback
