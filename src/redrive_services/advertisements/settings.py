"""The original's settings: environment variables, and JVM system properties given as `-Dname=value`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.request import url2pathname

import msgspec
from yarl import URL

from redrive import ConfigError, ServiceOptions
from redrive_services.common.properties import Properties, system_properties
from redrive_services.common.unread import SPRING, refuse_unread
from redrive_services.common.urls import PostgresUrl, SqliteFile, parse_store, parse_url

logger = logging.getLogger("redrive.services")

SHIPPED_PROPERTIES = {"hystrix.command.User.getById.execution.isolation.thread.timeoutInMilliseconds": "6000"}


@dataclass(frozen=True, slots=True)
class Settings:
    """The checked settings of the advertisements service."""

    user_route: str = field(repr=False)
    proxy: str | None
    store: SqliteFile | PostgresUrl
    http: tuple[str, int]
    instance_index: str
    files: list[str]
    properties: dict[str, str] = field(repr=False)


class _Binding(msgspec.Struct):
    credentials: dict[str, object] | None = None


def read_settings(environment: Mapping[str, str], options: ServiceOptions) -> Settings:
    """Reads the settings, and raises `ConfigError` for one that cannot work."""
    properties = system_properties(environment)
    # The original is not a Spring Boot application. Of all those families it reads only the proxy, as we do below.
    refuse_unread(Properties({**environment, **properties}), SPRING, harmless=("http.proxyHost",))
    return Settings(
        user_route=_user_route(environment.get("USER_ROUTE", "").strip()),
        proxy=_proxy(properties),
        store=parse_store(options.store or _bound_database(environment.get("VCAP_SERVICES") or "{}")),
        http=options.http or _address(environment),
        instance_index=environment.get("CF_INSTANCE_INDEX", "0"),
        files=_files(properties),
        properties=properties,
    )


def _user_route(route: str) -> str:
    advice = "Set USER_ROUTE to the User service's address, as in USER_ROUTE=http://127.0.0.1:8081."
    if parse_url(route, advice).scheme not in ("http", "https"):
        raise ConfigError(advice)
    return route.rstrip("/")


def _bound_database(vcap_services: str) -> str:
    try:
        bound = msgspec.json.decode(vcap_services, type=dict[str, list[_Binding]])
    except msgspec.DecodeError as error:
        raise ConfigError(f"VCAP_SERVICES is not a JSON object of lists of services: {error}.") from None
    uris = {str((binding.credentials or {}).get("uri")) for bindings in bound.values() for binding in bindings}
    databases = [uri for uri in uris if uri.startswith(("postgres://", "postgresql://"))]
    if len(databases) > 1:
        raise ConfigError("VCAP_SERVICES binds several PostgreSQL databases. Choose one with --store.")
    if not databases:
        raise ConfigError(
            "There is no store. Give --store sqlite:///ads.db or --store postgresql://HOST/DATABASE, "
            "or bind a PostgreSQL service with a credentials.uri in VCAP_SERVICES."
        )
    return databases[0]


def _address(environment: Mapping[str, str]) -> tuple[str, int]:
    # Cloud Foundry's router comes from outside the container.
    host = "0.0.0.0" if environment.get("VCAP_APPLICATION") else "127.0.0.1"
    return host, Properties(environment, exact=True).whole("PORT", 8080, 0, 65535)


def _proxy(properties: Mapping[str, str]) -> str | None:
    given = Properties(properties, exact=True)
    host, port = given.text("http.proxyHost"), given.text("http.proxyPort")
    return f"http://{host}:{given.whole('http.proxyPort', 0, 0, 65535)}" if host and port else None


def _files(properties: Mapping[str, str]) -> list[str]:
    files = [properties.get("archaius.configurationSource.defaultFileName", "config.properties")]
    others = properties.get("archaius.configurationSource.additionalUrls", "").split(",")
    for url in filter(None, map(str.strip, others)):
        if url.startswith("file:"):
            files.append(url2pathname(URL(url).raw_path))
        else:
            logger.warning("A URL in archaius.configurationSource.additionalUrls is left out: only file: is read.")
    return files
