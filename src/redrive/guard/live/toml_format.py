"""Guard settings in TOML: `[defaults]`, `[guards.NAME]` and `[bulkheads.NAME]`, with the code's own names."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from redrive.errors import ConfigError
from redrive.guard.guard import Guard
from redrive.guard.live.file_values import FileValues
from redrive.guard.parts.bulkhead import Bulkhead, checked_size
from redrive.guard.parts.rate import Rate
from redrive.guard.settings import BREAKER_FIELDS, Layer, resolve
from redrive.policy.backoff import Backoff

_GUARD_KEYS = (
    *("timeout", "concurrency", "queue", "rate", "fallback_enabled", "breaker", "retry", "retry.n", "retry.backoff"),
    *(f"breaker.{name}" for name in BREAKER_FIELDS),
)
# TOML has no None, so `false` turns these off.
_OPTIONAL = ("timeout", "concurrency", "rate", "retry", "breaker.last_calls", "breaker.slow_after")
_TABLES: dict[str, tuple[type, str]] = {
    "rate": (Rate, "{ calls = 100, per = 60 }"),
    "retry.backoff": (Backoff, "{ initial = 0.1, factor = 2, max = 10 }"),
}


def parse(text: str) -> dict[str, Any]:
    """Parses the text of a TOML file."""
    import tomllib  # It is imported late, since every app imports this module.

    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"it is not TOML: {error}") from None


def interpret(document: Mapping[str, Any], guards: Sequence[Guard], pools: dict[str, Bulkhead]) -> FileValues:
    """Works out each guard's and bulkhead's settings from a TOML document."""
    if unknown := document.keys() - {"defaults", "guards", "bulkheads"}:
        raise ConfigError(f"{min(unknown)}: settings belong under [defaults], [guards.NAME] or [bulkheads.NAME].")
    defaults = _guard_layer("defaults", document.get("defaults", {}))
    named = {name: _guard_layer(f"guards.{name}", table) for name, table in _entries(document, "guards")}
    sizes = {name: _size(f"bulkheads.{name}", table) for name, table in _entries(document, "bulkheads")}
    return FileValues(
        {guard: (named.get(guard.name, {}), defaults) for guard in guards},
        {pool: (sizes.get(name, {}), {}) for name, pool in pools.items()},
        {f"guards.{name}" for name in named.keys() - {guard.name for guard in guards}}
        | {f"bulkheads.{name}" for name in sizes.keys() - pools.keys()}
        | {key for guard in guards for key in _keys_without_effect(guard, named.get(guard.name, {}), defaults)},
    )


def _keys_without_effect(guard: Guard, own: Layer, defaults: Layer) -> Iterator[str]:
    """Yields the keys that adjust a part which the guard does not have."""
    settings = resolve(defaults, guard.given, own)
    if "queue" in own and not isinstance(settings.concurrency, int):
        yield f"guards.{guard.name}.queue"
    if "retry.backoff" in own and settings.retry is None:
        yield f"guards.{guard.name}.retry.backoff"


def _entries(document: Mapping[str, Any], section: str) -> list[tuple[str, Any]]:
    return list(_table(section, document.get(section, {})).items())


def _table(path: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ConfigError(f"{path}: expected a table of settings; got {value!r}.")
    return value


def _guard_layer(path: str, table: object) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in _table(path, table).items():
        if key in ("breaker", "retry") and isinstance(value, dict):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
            if key == "breaker":
                flat[key] = True
        else:
            flat[key] = value
    layer = {}
    for key, value in flat.items():
        with _naming_in_errors(f"{path}.{key}"):
            layer[key] = _value(key, value)
    return layer


def _value(key: str, value: Any) -> Any:
    if key not in _GUARD_KEYS:
        hint = ' Quote a name that has dots, as in [guards."a.b"].' if isinstance(value, dict) else ""
        raise ConfigError(f"no such setting. Choose from: {', '.join(_GUARD_KEYS)}.{hint}")
    if value is False and key in _OPTIONAL:
        return None
    if key == "retry":
        raise ConfigError(f"write retry = {{ n = 3 }} or retry = false; got {value!r}.")
    if isinstance(value, dict) and key in _TABLES:
        kind, example = _TABLES[key]
        try:
            value = kind(**value)
        except TypeError:
            raise ConfigError(f"expected a number, or a table such as {example}; got {value!r}.") from None
    resolve({"retry.n": 0, key: value})
    return value


def _size(path: str, table: object) -> dict[str, int]:
    size: dict[str, int] = {}
    for key, value in _table(path, table).items():
        with _naming_in_errors(f"{path}.{key}"):
            if key not in ("limit", "queue"):
                raise ConfigError("no such setting. Choose from: limit, queue.")
            size |= checked_size(**{key: value})
    return size


@contextmanager
def _naming_in_errors(key: str) -> Iterator[None]:
    try:
        yield
    except (ConfigError, OverflowError) as error:
        raise ConfigError(f"{key}: {error}") from None
