"""The original's settings: `config/application.properties`, overridden by environment variables."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import javaproperties
from yarl import URL

from redrive import ConfigError, ServiceOptions
from redrive_services.common.properties import Properties, letters
from redrive_services.common.store_url import PostgresUrl, SqliteFile, parse_store

FILE = Path("config", "application.properties")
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
_LOG_LEVELS = {
    "info": logging.INFO,
    **dict.fromkeys(("all", "trace", "debug"), logging.DEBUG),
    **dict.fromkeys(("warn", "warning"), logging.WARNING),
    **dict.fromkeys(("error", "severe"), logging.ERROR),
    **dict.fromkeys(("fatal", "off"), logging.CRITICAL),
}


@dataclass(frozen=True, slots=True)
class MapBox:
    url: str
    token: str = field(repr=False)
    calls_a_minute: int


@dataclass(frozen=True, slots=True)
class Cache:
    servers: list[str]
    username: str
    password: str = field(repr=False)
    name: str = "mission"
    lazy: bool = False


@dataclass(frozen=True, slots=True)
class Incoming:
    name: str
    topic: str
    group: str
    strategy: str
    dead_letters: str | None


@dataclass(frozen=True, slots=True)
class Settings:
    broker: str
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
        """Only running needs a token and a store: `explain`, `topology` and `dlq` do without."""
        if self.mapbox and not self.mapbox.token:
            raise ConfigError(_TOKEN_ADVICE)
        if self.store is None:
            raise ConfigError(f"There is no store. {_STORE_ADVICE}")
        return self.store


def read_settings(given: Properties, options: ServiceOptions) -> Settings:
    events = "mp.messaging.outgoing.mission-event"
    delay = given.whole(f"{_DELAY}.delay", 10_000, 1)
    longest_delay = given.whole(f"{_DELAY}.max.delay", 300_000, 1)
    host = given.text("quarkus.http.host") or "127.0.0.1"
    return Settings(
        broker=options.broker or broker_of(given),
        offset_reset=_offset_reset(given),
        commands=incoming(given, "mission-command"),
        updates=incoming(given, "responder-location-update"),
        events_topic=given.text(f"{events}.topic") or "mission-event",
        events_source=given.text(f"{events}.cloud-events-source") or "emergency-response/mission-service",
        delay=min(delay, longest_delay) / 1000,
        longest_delay=longest_delay / 1000,
        mapbox=None if given.switch("mapbox.offline", False) else _mapbox(given),
        store=_store(given, options.store),
        http=options.http or (host, given.whole("quarkus.http.port", 8080, 0, 65535)),
        log_level=_LOG_LEVELS[given.choice("quarkus.log.level", *_LOG_LEVELS)],
    )


def read_properties(environment: Mapping[str, str]) -> Properties:
    try:
        written = javaproperties.loads(FILE.read_text("utf-8-sig")) if FILE.exists() else {}
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot read {FILE} ({type(error).__name__}). It must be Java properties in UTF-8."
        ) from None
    profile = f"%{environment.get('QUARKUS_PROFILE') or 'prod'}."
    written |= {name.removeprefix(profile): value for name, value in written.items() if name.startswith(profile)}
    overridden = set(map(letters, environment))
    kept = {name: value for name, value in written.items() if name[:1] != "%" and letters(name) not in overridden}
    known = Properties({**kept, **environment})
    return Properties({**{name: _expand(name, value, known) for name, value in kept.items()}, **environment})


def _expand(name: str, value: str, known: Properties) -> str:
    def substitute(found: re.Match[str]) -> str:
        if (text := known.text(found[1]) or found[2]) is None:
            raise ConfigError(f"{name} in {FILE} refers to {found[1]}, which is not set.")
        return text

    return re.sub(r"\$\{([^}:]+)(?::([^}]*))?\}", substitute, value)


def broker_of(given: Properties) -> str:
    servers = given.text("kafka.bootstrap.servers") or given.text(f"{_CONNECTOR}.bootstrap.servers")
    return f"kafka://{(servers or 'localhost:9092').replace('PLAINTEXT://', '')}"


def incoming(given: Properties, channel: str) -> Incoming:
    def name(setting: str) -> str:
        own = f"mp.messaging.incoming.{channel}.{setting}"
        return own if given.text(own) else f"{_CONNECTOR}.{setting}"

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
    """The client's options are the same for both channels, and starting early loses nothing."""
    places = (_CONNECTOR, "mp.messaging.incoming.mission-command", "mp.messaging.incoming.responder-location-update")
    return min(given.choice(f"{place}.auto.offset.reset", "latest", "earliest") for place in places)


def _mapbox(given: Properties) -> MapBox:
    token = given.text("mapbox.token")
    if token and not re.fullmatch(r"[pst]k\.\S+", token):
        raise ConfigError(_TOKEN_ADVICE)
    url = _url(given.text("mapbox.url") or "https://api.mapbox.com", "mapbox.url must be http[s]://HOST[:PORT][/PATH].")
    if url.scheme not in ("http", "https") or url.user or url.query_string or url.fragment:
        raise ConfigError("mapbox.url must be http[s]://HOST[:PORT][/PATH], with no user or query.")
    return MapBox(str(url).rstrip("/"), token, given.whole("mapbox.rate.limit", 300, 1))


def _store(given: Properties, store: str | None) -> Cache | SqliteFile | PostgresUrl | None:
    if store and not store.strip().lower().startswith("infinispan://"):
        try:
            return parse_store(store)
        except ConfigError:
            raise ConfigError(f"The store's URL is not valid. {_STORE_ADVICE}") from None
    listed = [f"//{server.strip()}" for server in re.split("[;,]", given.text(f"{_CLIENT}.server-list")) if server]
    urls = [
        _url(one, f"Infinispan's address is not valid. {_STORE_ADVICE}")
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


def _url(text: str, complaint: str) -> URL:
    """The text is not quoted, since it may hold a password."""
    try:
        if (url := URL(text)).host:
            return url
    except ValueError:
        pass
    raise ConfigError(complaint)
