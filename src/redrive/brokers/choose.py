"""Picks the adapter for a URL, and imports only that one."""

import importlib
import os
from collections.abc import Mapping
from typing import Any

from redrive.brokers.port import Broker
from redrive.brokers.sqlite.settings import path_in
from redrive.errors import ConfigError
from redrive.extras import needs_extra
from redrive.telemetry.health import Health

_KINDS = {"sqlite": "sqlite", "kafka": "kafka", "amqp": "rabbitmq", "amqps": "rabbitmq"}
_CLASSES = {"sqlite": "SqliteBroker", "kafka": "KafkaBroker", "rabbitmq": "RabbitBroker"}
_FORMS = "sqlite:///redrive.db, kafka://HOST:PORT or amqp://HOST:PORT"


def broker_url(given: str | None) -> str:
    """There is no default, since an app that fell back to a local file in production would lose data."""
    url = (given or os.environ.get("REDRIVE_BROKER", "")).strip()
    if not url:
        raise ConfigError(f"No broker was given. Pass --broker (broker= in Python) or set REDRIVE_BROKER to {_FORMS}.")
    scheme, separator, rest = url.partition("://")
    if not separator or scheme.lower() not in _KINDS:
        # The URL may hold a password, and one this malformed cannot be redacted.
        fault = f"has the unknown scheme {scheme!r}" if separator and scheme.isalnum() else "has no scheme"
        raise ConfigError(f"The broker URL {fault}. Use {_FORMS}.")
    return f"{scheme.lower()}://{rest}"


def broker_kind(url: str) -> str:
    return _KINDS[url.partition("://")[0]]


def broker_identity(url: str) -> str:
    """The URL without credentials or options: fit to show, and the same from any folder. `url` is `broker_url`'s."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite":
        return f"sqlite:///{os.path.realpath(path_in(url))}"
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0].removesuffix('%2F').rstrip('/')}"


def build_broker(url: str, options: Mapping[str, Any], health: Health, *, declare: bool = True) -> Broker:
    """`url` comes from `broker_url`."""
    kind = broker_kind(url)
    with needs_extra(kind):
        module = importlib.import_module(f"redrive.brokers.{kind}.broker")
    adapter: type[Broker] = getattr(module, _CLASSES[kind])
    return adapter(url, options, health, declare=declare)
