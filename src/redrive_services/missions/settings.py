"""The original's settings, and two of our own."""

import logging
import re
from dataclasses import dataclass, field
from functools import partial

from yarl import URL

from redrive import ConfigError, ServiceOptions
from redrive_services.common.properties import Properties
from redrive_services.common.unread import QUARKUS, refuse_unread
from redrive_services.common.urls import PostgresUrl, SqliteFile, base_url, kafka_url, parse_store, parse_url
from redrive_services.missions.kafka_security import security_options

_COMMANDS, _UPDATES = "mission-command", "responder-location-update"
_CONNECTOR = "mp.messaging.connector.smallrye-kafka"
_CLIENT = "quarkus.infinispan-client"
_DELAY = "mission-source.rebalancer.consumer.resume"
_STORE_ADVICE = (
    "Give --store sqlite:///PATH, postgresql://HOST/DATABASE or infinispan://HOST:PORT, "
    f"or set {_CLIENT}.server-list to HOST:PORT."
)
_TOKEN_ADVICE = (
    "Set MAPBOX_TOKEN to a MapBox token, which starts with pk., sk. or tk. "
    "To go without MapBox, set MAPBOX_OFFLINE=true."
)
# These are the endings of the names that may be left unread.
_HARMLESS = (
    # The command line or the store's URL can override these.
    *("smallrye-kafka.bootstrap.servers", "http.host", "http.port", "server-list", "auth-username", "auth-password"),
    # These wire up the Java connector. Here a record is always committed after its event has reached every replica.
    *("connector", "serializer", "cloud-events", "rebalance-listener.name", "partitions", "broadcast", "merge"),
    *("acks", "retries", "enable.auto.commit", "commit-strategy", "unprocessed-record-max-age.ms"),
    *("health-enabled", "health-readiness-enabled", "tracing-enabled", "test-port"),
    # These belong to Hot Rod, and we use REST.
    *("auth-realm", "auth-server-name", "sasl-mechanism", "use-auth", "client-intelligence", "near-cache-max-entries"),
)
_LOG_LEVELS = {
    "info": logging.INFO,
    **dict.fromkeys(("all", "trace", "debug"), logging.DEBUG),
    **dict.fromkeys(("warn", "warning"), logging.WARNING),
    **dict.fromkeys(("error", "severe"), logging.ERROR),
    **dict.fromkeys(("fatal", "off"), logging.CRITICAL),
}


@dataclass(frozen=True, slots=True)
class MapBox:
    """The settings for MapBox Directions."""

    url: str
    token: str = field(repr=False)
    calls_a_minute: int


@dataclass(frozen=True, slots=True)
class Cache:
    """The location of a store in Infinispan."""

    servers: list[str]
    username: str
    password: str = field(repr=False)
    name: str = "mission"
    lazy: bool = False


@dataclass(frozen=True, slots=True)
class Incoming:
    """The settings of one incoming channel."""

    name: str
    topic: str
    group: str
    strategy: str
    dead_letters: str | None


@dataclass(frozen=True, slots=True)
class Settings:
    """The checked settings of the missions service."""

    broker: str
    kafka_security: dict[str, str] = field(repr=False)
    offset_reset: str
    commands: Incoming
    updates: Incoming
    events_topic: str
    events_source: str
    delay: float
    longest_delay: float
    mapbox: MapBox | None
    store: Cache | SqliteFile | PostgresUrl | None
    http: tuple[str, int]
    log_level: int

    def store_to_run_on(self) -> Cache | SqliteFile | PostgresUrl:
        """Returns the store, having checked what only running needs.

        `explain`, `topology` and `dlq` need no store or token.
        """
        if self.mapbox and not self.mapbox.token:
            raise ConfigError(_TOKEN_ADVICE)
        if self.store is None:
            raise ConfigError(f"There is no store. {_STORE_ADVICE}")
        return self.store


def read_settings(given: Properties, options: ServiceOptions) -> Settings:
    """Reads the settings, and raises `ConfigError` for one that cannot work."""
    events = "mp.messaging.outgoing.mission-event"
    delay = given.whole(f"{_DELAY}.delay", 10_000, 1)
    longest_delay = given.whole(f"{_DELAY}.max.delay", 300_000, 1)
    host = given.text("quarkus.http.host") or "127.0.0.1"
    settings = Settings(
        broker=options.broker or kafka_url(_for_all_channels(given, "bootstrap.servers") or "localhost:9092"),
        kafka_security=security_options(partial(_for_all_channels, given)),
        offset_reset=_offset_reset(given),
        commands=_incoming(given, _COMMANDS),
        updates=_incoming(given, _UPDATES),
        events_topic=given.text(f"{events}.topic") or "mission-event",
        events_source=given.text(f"{events}.cloud-events-source") or "emergency-response/mission-service",
        delay=min(delay, longest_delay) / 1000,
        longest_delay=longest_delay / 1000,
        mapbox=None if given.switch("mapbox.offline", False) else _mapbox(given),
        store=_store(given, options.store),
        http=options.http or (host, given.whole("quarkus.http.port", 8080, 0, 65535)),
        log_level=_LOG_LEVELS[given.choice("quarkus.log.level", *_LOG_LEVELS)],
    )
    refuse_unread(given, QUARKUS, harmless=_HARMLESS)
    return settings


def _for_all_channels(given: Properties, setting: str) -> str:
    general, connectors = given.text(f"kafka.{setting}"), given.text(f"{_CONNECTOR}.{setting}")
    return general or connectors


def _name_for(given: Properties, channel: str, setting: str) -> str:
    """Returns the name of the channel's own setting if that is given, and otherwise that of the connector's."""
    own, shared = f"mp.messaging.incoming.{channel}.{setting}", f"{_CONNECTOR}.{setting}"
    given.text(shared)  # It must not be refused as unread merely because each channel overrides it.
    return own if given.text(own) else shared


def _incoming(given: Properties, channel: str) -> Incoming:
    """Reads one incoming channel's settings, which default to the connector's."""
    name = partial(_name_for, given, channel)
    strategy = given.choice(name("failure-strategy"), "pause", "ignore", "fail", "dead-letter-queue")
    dead_letters = given.text(name("dead-letter-queue.topic")) or f"dead-letter-topic-{channel}"
    return Incoming(
        name=channel,
        topic=given.text(name("topic")) or channel,
        group=given.text(name("group.id")) or "mission-service",
        strategy=strategy,
        dead_letters=dead_letters if strategy == "dead-letter-queue" else None,
    )


def _offset_reset(given: Properties) -> str:
    """Returns "earliest" if either channel asks for it. They share one client, and starting early loses nothing."""
    names = (_name_for(given, channel, "auto.offset.reset") for channel in (_COMMANDS, _UPDATES))
    return min(given.choice(name, "latest", "earliest") for name in names)


def _mapbox(given: Properties) -> MapBox:
    token = given.text("mapbox.token")
    if token and not re.fullmatch(r"[pst]k\.\S+", token):
        raise ConfigError(_TOKEN_ADVICE)
    url = base_url(given.text("mapbox.url") or "https://api.mapbox.com", "mapbox.url")
    return MapBox(url, token, given.whole("mapbox.rate.limit", 300, 1))


def _store(given: Properties, store: str | None) -> Cache | SqliteFile | PostgresUrl | None:
    if store and not store.strip().lower().startswith("infinispan://"):
        try:
            return parse_store(store)
        except ConfigError:
            raise ConfigError(f"The store's URL is not valid. {_STORE_ADVICE}") from None
    listed = [f"//{server.strip()}" for server in re.split("[;,]", given.text(f"{_CLIENT}.server-list")) if server]
    urls = [
        parse_url(one, f"Infinispan's address is not valid. {_STORE_ADVICE}")
        for one in ([store.strip()] if store else listed)
    ]
    if not urls:
        return None
    return Cache(
        servers=[str(URL.build(scheme="http", host=url.host or "", port=url.port or 11222)) for url in urls],
        username=urls[0].user or given.text(f"{_CLIENT}.auth-username"),
        password=urls[0].password or given.text(f"{_CLIENT}.auth-password"),
        name=urls[0].path.strip("/") or given.text("infinispan.cache.name.mission") or "mission",
        lazy=given.switch("infinispan.cache.create.lazy", False),
    )
