"""The original's environment variables, and two of our own."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from yarl import URL

from redrive import ConfigError
from redrive_services.common.properties import SWITCHES

# The most that Spring's attempts header is read as.
_MOST_TRIES = 32767
_DAY_MS = 86_400_000


@dataclass(frozen=True, slots=True)
class Settings:
    broker: str
    topic: str
    group: str
    tries: int
    delay: float
    concurrency: int
    pause_on_outage: bool
    api_url: str
    api_key: str = field(repr=False)
    api_timeout: float
    otlp_url: str | None
    http: tuple[str, int]


def read_settings(environment: Mapping[str, str]) -> Settings:
    def text(name: str, default: str) -> str:
        return environment.get(name, "").strip() or default

    def number(name: str, default: int, least: int, most: int) -> int:
        value = text(name, str(default))
        if not (value.isdecimal() and len(value) < 12 and least <= int(value) <= most):
            raise ConfigError(f"{name} must be a whole number from {least} to {most}; got {value!r}.")
        return int(value)

    def switch(name: str) -> bool:
        if (value := text(name, "false")).lower() not in SWITCHES:
            raise ConfigError(f"{name} must be true or false; got {value!r}.")
        return SWITCHES[value.lower()]

    def url(name: str, default: str) -> str:
        return _base_url(name, text(name, default))

    servers = text("KAFKA_BROKER_ADDR", "kafka:9092").split(",")
    if "," in (topic := text("KAFKA_TOPICS_LIST", "officer-delta")):
        raise ConfigError("KAFKA_TOPICS_LIST takes one topic, despite its name. Run one service for each.")
    return Settings(
        broker="kafka://" + ",".join(server.strip().removeprefix("PLAINTEXT://") for server in servers),
        topic=topic,
        group=text("KAFKA_GROUP_NAME", "officer-delta-processor"),
        tries=number("MAXIMUM_RETRY_ATTEMPTS", 5, 1, _MOST_TRIES),
        delay=number("OFFICER_DELTA_PROCESSOR_BACKOFF_DELAY", 100, 0, _DAY_MS) / 1000,
        concurrency=number("OFFICER_DELTA_LISTENER_CONCURRENCY", 1, 1, 10_000),
        pause_on_outage=switch("OFFICER_DELTA_PAUSE_ON_OUTAGE"),
        api_url=url("API_URL", "localhost"),
        api_key=text("CHS_INTERNAL_API_KEY", "testkey"),
        api_timeout=number("OFFICER_DELTA_API_TIMEOUT", 60_000, 1, _DAY_MS) / 1000,
        otlp_url=url("OTEL_EXPORTER_OTLP_ENDPOINT", "http://localhost:4318") if switch("OTEL_LOG_ENABLED") else None,
        # A deployment sets PORT, and its load balancer calls from outside the container.
        http=("0.0.0.0" if text("PORT", "") else "127.0.0.1", number("PORT", 8080, 0, 65535)),
    )


def _base_url(name: str, value: str) -> str:
    try:
        url = URL(value if "://" in value else f"http://{value}")
        if url.scheme in ("http", "https") and url.host and not (url.user or url.password or url.query or url.fragment):
            return str(url).rstrip("/")
    except ValueError:
        pass
    # It is not quoted, since it may hold a password.
    raise ConfigError(f"{name} must be http[s]://HOST[:PORT][/PATH], with no user, password or query.")
