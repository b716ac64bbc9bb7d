"""Guard settings in a Hystrix `config.properties`. A command key is a guard's name, and a pool key a bulkhead's."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from redrive.errors import ConfigError
from redrive.extras import needs_extra
from redrive.guard.guard import Guard
from redrive.guard.live.file_values import FileValues, Overlay
from redrive.guard.parts.bulkhead import Bulkhead

_JAVA_INT = 2**31 - 1
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off"), False
)


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError("expected true or false")
    return _BOOLEANS[text.lower()]


def _whole(least: int, most: int = _JAVA_INT, *, per: int | None = None) -> Callable[[str], float]:
    def read(text: str) -> float:
        if not re.fullmatch(r"[+-]?[0-9]{1,10}", text) or not least <= int(text) <= most:
            raise ValueError(f"expected a whole number from {least} to {most}")
        return int(text) / per if per else int(text)

    return read


def _strategy(text: str) -> str:
    return "SEMAPHORE" if text == "SEMAPHORE" else "THREAD"


_STRATEGY, _SEMAPHORE = "execution.isolation.strategy", "execution.isolation.semaphore.maxConcurrentRequests"
_OVERRIDE = "threadPoolKeyOverride"
# Each Hystrix property maps to our name for it and the function that reads its value.
_COMMAND: dict[str, tuple[str, Callable[[str], Any]]] = {
    "execution.isolation.thread.timeoutInMilliseconds": ("timeout", _whole(1, per=1000)),
    "execution.timeout.enabled": ("timeout_enabled", _boolean),
    "fallback.enabled": ("fallback_enabled", _boolean),
    "circuitBreaker.enabled": ("breaker", _boolean),
    "circuitBreaker.requestVolumeThreshold": ("breaker.minimum_calls", _whole(0)),
    "circuitBreaker.errorThresholdPercentage": ("breaker.failure_rate", _whole(0, 100, per=100)),
    "circuitBreaker.sleepWindowInMilliseconds": ("breaker.open_for", _whole(0, per=1000)),
    "circuitBreaker.forceOpen": ("breaker.force_open", _boolean),
    "circuitBreaker.forceClosed": ("breaker.force_closed", _boolean),
    "metrics.rollingStats.timeInMilliseconds": ("breaker.window", _whole(1, per=1000)),
    _STRATEGY: (_STRATEGY, _strategy),
    _SEMAPHORE: (_SEMAPHORE, _whole(1)),
    _OVERRIDE: (_OVERRIDE, str),
}
_POOL: dict[str, tuple[str, Callable[[str], Any]]] = {
    "coreSize": ("limit", _whole(1)),
    "maximumSize": ("maximum", _whole(1)),
    "allowMaximumSizeToDivergeFromCoreSize": ("may_grow", _boolean),
    "maxQueueSize": ("queue", _whole(-_JAVA_INT)),
    "queueSizeRejectionThreshold": ("threshold", _whole(0)),
}
_BUILT_IN_COMMAND = {"timeout": 1.0, "breaker": True}
_BUILT_IN_POOL = {"limit": 10, "maximum": 10, "may_grow": False, "queue": -1, "threshold": 5}


def parse(text: str) -> dict[str, str]:
    """Parses the text of a Java properties file."""
    with needs_extra("settings"):
        import javaproperties
    try:
        return dict(javaproperties.loads(text))
    except ValueError as error:
        raise ConfigError(f"it is not a Java properties file: {error}") from None


class _Properties:
    """A properties file that keeps track of the Hystrix keys that nothing has read."""

    def __init__(self, document: Mapping[str, str]) -> None:
        self._document = document
        self.unused = {key for key in document if "hystrix" in key.lower()}

    def under(self, prefix: str, names: Mapping[str, tuple[str, Callable[[str], Any]]]) -> dict[str, Any]:
        values = {}
        for name, (ours, read) in names.items():
            key = f"hystrix.{prefix}.{name}"
            if key in self._document and key != f"hystrix.command.default.{_OVERRIDE}":
                self.unused.discard(key)
                try:
                    values[ours] = read(self._document[key].strip())
                except ValueError as error:
                    raise ConfigError(f"{key}: {error}; got {self._document[key][:80]!r}.") from None
        return values

    def pool(self, name: str, given: Mapping[str, int]) -> Overlay:
        named = self.under(f"threadpool.{name}", _POOL)
        # A queue length that the code gives is not cut down by Hystrix's default rejection threshold.
        code = {**given, "threshold": given["queue"]} if given.get("queue") else given
        pool = {**_BUILT_IN_POOL, **self.under("threadpool.default", _POOL), **code, **named}
        size = {
            "limit": max(pool["limit"], pool["maximum"]) if pool["may_grow"] else pool["limit"],
            "queue": max(min(pool["queue"], pool["threshold"]), 0),
        }
        # A value of the code's that the file leaves alone is not overridden, so `configure` can still change it.
        above = {key: value for key, value in size.items() if key in given and given[key] != value}
        return above, size


def interpret(document: Mapping[str, str], guards: Sequence[Guard], pools: dict[str, Bulkhead]) -> FileValues:
    """Works out each guard's and bulkhead's settings from Hystrix properties.

    A pool that only the file names is added to `pools`, so that it outlasts a reload.
    """
    properties, values = _Properties(document), FileValues()
    for guard in guards:
        below = _BUILT_IN_COMMAND | properties.under("command.default", _COMMAND)
        above = properties.under(f"command.{guard.name}", _COMMAND)
        concurrency = guard.given.get("concurrency")
        pool_key = above.get(_OVERRIDE) or getattr(concurrency, "name", None)
        if (below | above).get(_STRATEGY) == "SEMAPHORE":
            permits = concurrency if isinstance(concurrency, int) else below.get(_SEMAPHORE, 10)
            above |= {"concurrency": above.get(_SEMAPHORE, permits), "queue": 0}
        elif pool_key:
            pool = pools.setdefault(pool_key, Bulkhead(name=pool_key))
            above["concurrency"], values.bulkheads[pool] = pool, properties.pool(pool_key, pool.given)
        elif not isinstance(concurrency, Bulkhead):
            # With no group, the command key is the pool key.
            own = {"limit": concurrency, "queue": guard.given.get("queue")}
            sizes = properties.pool(guard.name, {key: value for key, value in own.items() if value is not None})
            for layer, size in zip((above, below), sizes, strict=True):
                layer |= {"concurrency" if key == "limit" else key: value for key, value in size.items()}
        values.guards[guard] = above, below
    values.unused = properties.unused
    return values
