"""Picks the adapter for a URL, and imports only that one."""

import os
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from redrive.brokers.port import Transport, TransportSettings
from redrive.brokers.shared.broker import Broker
from redrive.brokers.sql.sqlite.url import path_in
from redrive.clock import Clock
from redrive.errors import ConfigError
from redrive.extras import needs_extra
from redrive.postgres import is_postgres_url, split_url
from redrive.telemetry.health import Health

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

# For the bundled adapters: the keyword of `App(...)` that takes their options, which is also the name of their extra.
_KINDS = {"postgresql": "postgres", "amqp": "rabbitmq", "amqps": "rabbitmq"}
_FORMS = "sqlite:///redrive.db, postgresql://HOST/DATABASE, kafka://HOST:PORT or amqp://HOST:PORT"


def broker_url(given: str | None) -> str:
    """Returns the checked broker URL, from the argument or from REDRIVE_BROKER.

    There is no default, since an app that fell back to a local file in production would lose data.
    """
    url = (given or os.environ.get("REDRIVE_BROKER", "")).strip()
    if not url:
        raise ConfigError(f"No broker was given. Pass --broker (broker= in Python) or set REDRIVE_BROKER to {_FORMS}.")
    scheme, separator, rest = url.partition("://")
    if is_postgres_url(url):
        scheme = "postgresql"
    if not separator or scheme.lower() not in _entry_points():
        # The URL may hold a password, and one this malformed cannot be redacted.
        fault = f"has the unknown scheme {scheme!r}" if separator and scheme.isalnum() else "has no scheme"
        raise ConfigError(f"The broker URL {fault}. Use {_FORMS}.")
    return f"{scheme.lower()}://{rest}"


def broker_kind(url: str) -> str:
    """Returns the name under which an app gives this broker's options. `url` comes from `broker_url`."""
    scheme = url.partition("://")[0]
    return _KINDS.get(scheme, scheme)


def state_url(given: str | None) -> str | None:
    """The PostgreSQL database for redrive's own records, or `None` if they are kept on the broker."""
    url = (given or os.environ.get("REDRIVE_STATE", "")).strip()
    if url and not is_postgres_url(url):
        raise ConfigError(
            "--state (state= in Python, or REDRIVE_STATE) takes a URL such as postgresql://HOST/DATABASE."
        )
    return broker_url(url) if url else None


def broker_identity(url: str) -> str:
    """Returns a URL from `broker_url` without credentials or options.

    It is safe to show, and the same from any folder.
    """
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite":
        return f"sqlite:///{os.path.realpath(path_in(url))}"
    if scheme == "postgresql":
        return f"postgresql://{split_url(url)[1]}"
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0].removesuffix('%2F').rstrip('/')}"


def build_broker(
    url: str,
    options: Mapping[str, Any],
    health: Health,
    *,
    declare: bool = True,
    state: str | None = None,
    owns_loop: bool = False,
) -> Broker:
    """An unopened broker. `url` comes from `broker_url`, and `state` is a PostgreSQL URL for redrive's own records."""
    clock = Clock()
    state_transport = _adapter(state)(TransportSettings(state, {}, health, clock, declare)) if state else None
    settings = TransportSettings(
        url, options, health, clock, declare, state_transport.store if state_transport else None, owns_loop
    )
    return Broker(_adapter(url)(settings), settings, state_transport)


def _adapter(url: str) -> type[Transport]:
    with needs_extra(broker_kind(url)):
        adapter: type[Transport] = _entry_points()[url.partition("://")[0]].load()
    return adapter


@cache
def _entry_points() -> dict[str, "EntryPoint"]:
    """Each installed adapter, by its URLs' scheme."""
    from importlib.metadata import entry_points  # It is slow to import, and `import redrive` does not need it.

    return {found.name: found for found in entry_points(group="redrive.brokers")}
