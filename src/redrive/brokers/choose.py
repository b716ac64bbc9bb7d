"""Picks the adapter for a URL, and imports only that one."""

import importlib
import os
from collections.abc import Mapping
from typing import Any, cast

from redrive.brokers import wide_port
from redrive.brokers.port import Transport, TransportSettings
from redrive.brokers.shared.broker import Broker
from redrive.brokers.sql.sqlite.url import path_in
from redrive.clock import Clock
from redrive.errors import ConfigError
from redrive.extras import needs_extra
from redrive.postgres import is_postgres_url, split_url
from redrive.telemetry.health import Health

_KINDS = {"sqlite": "sqlite", "postgresql": "postgres", "kafka": "kafka", "amqp": "rabbitmq", "amqps": "rabbitmq"}
_ADAPTERS = {
    "kafka": "redrive.brokers.kafka.transport:KafkaTransport",
    # RabbitMQ.
    "rabbitmq": "redrive.brokers.rabbitmq.transport:RabbitTransport",
    # SQL.
    "sqlite": "redrive.brokers.sql.sqlite.transport:SqliteTransport",
    "postgres": "redrive.brokers.sql.postgres.transport:PostgresTransport",
}
_FORMS = "sqlite:///redrive.db, postgresql://HOST/DATABASE, kafka://HOST:PORT or amqp://HOST:PORT"


def broker_url(given: str | None) -> str:
    """There is no default, since an app that fell back to a local file in production would lose data."""
    url = (given or os.environ.get("REDRIVE_BROKER", "")).strip()
    if not url:
        raise ConfigError(f"No broker was given. Pass --broker (broker= in Python) or set REDRIVE_BROKER to {_FORMS}.")
    scheme, separator, rest = url.partition("://")
    if is_postgres_url(url):
        scheme = "postgresql"
    if not separator or not (scheme.lower() in _KINDS or _entry_points(scheme.lower())):
        # The URL may hold a password, and one this malformed cannot be redacted.
        fault = f"has the unknown scheme {scheme!r}" if separator and scheme.isalnum() else "has no scheme"
        raise ConfigError(f"The broker URL {fault}. Use {_FORMS}.")
    return f"{scheme.lower()}://{rest}"


def broker_kind(url: str) -> str:
    scheme = url.partition("://")[0]
    return _KINDS.get(scheme, scheme)


def state_url(given: str | None) -> str | None:
    """The PostgreSQL database for redrive's own records, or `None` if they are kept on the broker."""
    url = (given or os.environ.get("REDRIVE_STATE", "")).strip()
    scheme, separator, rest = url.partition("://")
    # SQLAlchemy's URLs name a driver after a plus sign.
    if url and not (separator and scheme.lower().partition("+")[0] in ("postgresql", "postgres")):
        raise ConfigError(
            "--state (state= in Python, or REDRIVE_STATE) takes a URL such as postgresql://HOST/DATABASE."
        )
    return f"postgresql://{rest}" if url else None


def broker_identity(url: str) -> str:
    """The URL without credentials or options: fit to show, and the same from any folder. `url` is `broker_url`'s."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite":
        return f"sqlite:///{os.path.realpath(path_in(url))}"
    if scheme == "postgresql":
        return f"postgresql://{split_url(url)[1]}"
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0].removesuffix('%2F').rstrip('/')}"


def build_broker(
    url: str, options: Mapping[str, Any], health: Health, *, declare: bool = True, state: str | None = None
) -> wide_port.Broker:
    """An unopened broker. `url` comes from `broker_url`, and `state` is a PostgreSQL URL for redrive's own records."""
    adapter = _adapter(url)
    if not issubclass(adapter, Transport):
        return cast(wide_port.Broker, adapter(url, options, health, declare=declare))
    clock = Clock()
    keeper = _adapter(state)(TransportSettings(state, {}, health, clock, declare)) if state else None
    settings = TransportSettings(url, options, health, clock, declare, keeper.store if keeper else None)
    return Broker(adapter(settings), settings, keeper)


def _entry_points(scheme: str) -> list[Any]:
    from importlib.metadata import entry_points

    return list(entry_points(group="redrive.brokers", name=scheme))


def _adapter(url: str) -> Any:
    kind = broker_kind(url)
    if kind not in _ADAPTERS:
        return _entry_points(kind)[0].load()
    module, _, name = _ADAPTERS[kind].partition(":")
    with needs_extra(kind):
        return getattr(importlib.import_module(module), name)
