"""The original's environment variables, and two of our own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from redrive import ConfigError
from redrive_services.common.properties import Properties, system_properties
from redrive_services.common.unread import SPRING, refuse_unread
from redrive_services.common.urls import base_url, kafka_url

# The most that Spring's attempts header is read as.
_MOST_TRIES = 32767
_DAY_MS = 86_400_000
# Spring also lets a variable override the property that the documented one feeds.
_FAMILIES = {
    **SPRING,
    "officer.delta.processor.topic": "Use KAFKA_TOPICS_LIST.",
    "officer.delta.processor.attempts": "Use MAXIMUM_RETRY_ATTEMPTS.",
    "kafka.odp.group.name": "Use KAFKA_GROUP_NAME.",
    "kafka.error.consumer.mode": "Use IS_ERROR_QUEUE_CONSUMER.",
    "officer-role-ordinal": "The roles' sort orders are fixed.",
}


@dataclass(frozen=True, slots=True)
class Settings:
    """The checked settings of the officer-delta service."""

    broker: str
    topic: str
    group: str
    tries: int
    delay: float
    concurrency: int
    pause_on_outage: bool
    replays_errors: bool
    api_url: str
    api_key: str = field(repr=False)
    api_timeout: float
    otlp_url: str | None
    http: tuple[str, int]


def read_settings(environment: Mapping[str, str]) -> Settings:
    """Reads the settings, and raises `ConfigError` for one that cannot work."""
    options = {re.sub("[-.]", "_", name).upper(): value for name, value in system_properties(environment).items()}
    given = Properties({**environment, **options}, exact=True)
    if "," in (topic := given.text("KAFKA_TOPICS_LIST") or "officer-delta"):
        raise ConfigError("KAFKA_TOPICS_LIST takes one topic, despite its name. Run one service for each.")
    exports = given.switch("OTEL_LOG_ENABLED", False)
    settings = Settings(
        broker=kafka_url(given.text("KAFKA_BROKER_ADDR") or "kafka:9092"),
        topic=topic,
        group=given.text("KAFKA_GROUP_NAME") or "officer-delta-processor",
        tries=given.whole("MAXIMUM_RETRY_ATTEMPTS", 5, 1, _MOST_TRIES),
        delay=given.whole("OFFICER_DELTA_PROCESSOR_BACKOFF_DELAY", 100, 0, _DAY_MS) / 1000,
        concurrency=given.whole("OFFICER_DELTA_LISTENER_CONCURRENCY", 1, 1, 10_000),
        pause_on_outage=given.switch("OFFICER_DELTA_PAUSE_ON_OUTAGE", False),
        replays_errors=given.switch("IS_ERROR_QUEUE_CONSUMER", False),
        api_url=_url(given, "API_URL", "localhost"),
        api_key=given.text("CHS_INTERNAL_API_KEY") or "testkey",
        api_timeout=given.whole("OFFICER_DELTA_API_TIMEOUT", 60_000, 1, _DAY_MS) / 1000,
        otlp_url=_url(given, "OTEL_EXPORTER_OTLP_ENDPOINT", "localhost:4318") if exports else None,
        http=_address(given),
    )
    refuse_unread(given, _FAMILIES)
    return settings


def _address(given: Properties) -> tuple[str, int]:
    # A deployment sets PORT, and its load balancer calls from outside the container.
    host = given.text("SERVER_ADDRESS") or ("0.0.0.0" if given.text("PORT") else "127.0.0.1")
    return host, given.whole("SERVER_PORT" if given.text("SERVER_PORT") else "PORT", 8080, 0, 65535)


def _url(given: Properties, name: str, default: str) -> str:
    value = given.text(name) or default
    return base_url(value if "://" in value else f"http://{value}", name)
