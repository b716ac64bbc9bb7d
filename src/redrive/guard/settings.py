"""A guard's settings: given in layers of flat names, and checked as a whole."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from redrive.errors import ConfigError, Unavailable
from redrive.guard.parts.breaker import Breaker, checked_bool
from redrive.guard.parts.bulkhead import Bulkhead
from redrive.guard.parts.rate import Rate, as_rate
from redrive.policy.matchers import Match, Matcher, flatten
from redrive.policy.steps import Retry
from redrive.values import Duration, optional_seconds, whole_number

# One source's settings. The names are those of `Options`, except that "breaker" only says whether there is one, and
# each of its fields has a name such as "breaker.open_for".
Layer = Mapping[str, Any]

BREAKER_FIELDS = tuple(field.name for field in fields(Breaker) if field.init)


class Options(TypedDict, total=False):
    """The keyword arguments of `Guard`. Each part is off unless it is given."""

    timeout: Duration | None
    concurrency: int | Bulkhead | None
    queue: int
    rate: float | Rate | None
    breaker: Breaker | None
    retry: Retry | None
    retry_on: Match
    passthrough: "Match | None"
    fallback_enabled: bool


@dataclass(frozen=True, slots=True)
class Settings:
    """A guard's checked settings, after all the layers have been merged."""

    timeout: float | None
    concurrency: int | Bulkhead | None
    queue: int
    rate: Rate | None
    breaker: Breaker | None
    retry: Retry | None
    retry_on: tuple[Matcher, ...]
    passthrough: tuple[Matcher, ...]
    fallback_enabled: bool


def updated(layer: Layer, options: Options) -> Layer:
    """Returns the code's layer of settings with `options` applied to it."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise ConfigError(f"there is no setting {min(unknown)!r}. Choose from: {', '.join(Options.__annotations__)}.")
    if "breaker" not in options:
        return {**layer, **options}
    breaker = options["breaker"]
    if breaker is not None and not isinstance(breaker, Breaker):
        raise ConfigError(f"breaker must be Breaker(...) or None; got {breaker!r}.")
    kept = {name: value for name, value in layer.items() if not name.startswith("breaker.")}
    given = {f"breaker.{name}": getattr(breaker, name) for name in breaker.given} if breaker else {}
    return {**kept, **options, **given, "breaker": breaker is not None}


def resolve(*layers: Layer) -> Settings:
    """Merges layers into checked settings. A later layer overrides an earlier one."""
    layer: dict[str, Any] = {}
    for higher in layers:
        if "retry" in higher:  # A whole `retry` overrides the single fields that lower layers gave.
            layer = {name: value for name, value in layer.items() if not name.startswith("retry.")}
        layer |= higher
    concurrency, retry, passthrough = layer.get("concurrency"), layer.get("retry"), layer.get("passthrough")
    if concurrency is not None and not isinstance(concurrency, Bulkhead):
        whole_number(concurrency, "concurrency", least=1)
    if retry is not None and not isinstance(retry, Retry):
        raise ConfigError(f"retry must be Retry(n, backoff) or None; got {retry!r}.")
    if "retry.n" in layer or (retry and "retry.backoff" in layer):
        base = retry or Retry(0)
        retry = Retry(layer.get("retry.n", base.n), layer.get("retry.backoff", base.backoff))
    breaker = Breaker(**{name: layer[f"breaker.{name}"] for name in BREAKER_FIELDS if f"breaker.{name}" in layer})
    timeout = optional_seconds(layer.get("timeout"), "timeout")
    return Settings(
        timeout=timeout if layer.get("timeout_enabled", True) else None,
        concurrency=concurrency,
        queue=whole_number(layer.get("queue", 0), "queue", least=0),
        rate=as_rate(layer.get("rate")),
        breaker=breaker if checked_bool(layer.get("breaker", False), "breaker") else None,
        retry=retry,
        retry_on=flatten(layer.get("retry_on", Unavailable)),
        passthrough=flatten(passthrough) if passthrough else (),
        fallback_enabled=checked_bool(layer.get("fallback_enabled", True), "fallback_enabled"),
    )
