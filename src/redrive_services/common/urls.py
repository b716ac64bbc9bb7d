"""Reads the addresses in settings. No error quotes one, since it may hold a password."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from yarl import URL

from redrive import ConfigError
from redrive.postgres import is_postgres_url

_FORMS = "sqlite:///PATH (four slashes for an absolute path) or postgresql://HOST/DATABASE"


@dataclass(frozen=True, slots=True)
class SqliteFile:
    """The location of a store in SQLite."""

    path: Path


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    """The location of a store in PostgreSQL."""

    url: str = field(repr=False)


def parse_store(url: str) -> SqliteFile | PostgresUrl:
    """Parses a store's URL, or raises `ConfigError`."""
    if is_postgres_url(url):
        return PostgresUrl("postgresql://" + url.strip().partition("://")[2])
    scheme, separator, rest = url.strip().partition("://")
    if separator and scheme.lower() == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        return SqliteFile(Path(os.path.expanduser(unquote(rest[1:]))).absolute())
    raise ConfigError(f"The store must be {_FORMS}.")


def parse_url(text: str, error_text: str) -> URL:
    """Parses a URL that must name a host, or raises `ConfigError` with `error_text`."""
    try:
        if (url := URL(text)).host:
            return url
    except ValueError:
        pass
    raise ConfigError(error_text)


def base_url(text: str, setting: str) -> str:
    """Checks an HTTP address, and returns it in a form to which paths can be appended."""
    error_text = f"{setting} must be http[s]://HOST[:PORT][/PATH], with no user, password or query."
    url = parse_url(text, error_text)
    if url.scheme not in ("http", "https") or url.user or url.password or url.query_string or url.fragment:
        raise ConfigError(error_text)
    return str(url).rstrip("/")


def kafka_url(bootstrap_servers: str) -> str:
    """Converts Kafka's `bootstrap.servers` to a broker URL."""
    return "kafka://" + ",".join(server.strip().removeprefix("PLAINTEXT://") for server in bootstrap_servers.split(","))
