"""The original's settings, under their own names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from redrive import Backoff, Breaker, ConfigError, Retry, ServiceOptions
from redrive_services.common.properties import Properties, with_system_properties
from redrive_services.common.unread import SPRING, refuse_unread
from redrive_services.common.urls import PostgresUrl, SqliteFile, base_url, parse_store
from redrive_services.respondent_data.broker_url import broker_url

NOTIFY_API = "https://api.notifications.service.gov.uk"
_COLLECTIONS = ["case", "uac", "event-backup"]
_LISTENER = "messaging.uac-case-listener"
# These settings have no effect. The outbox and the runtime's own reconnecting have taken the place of the first four,
# no phone number is logged, and there are no profiles to choose from.
_RETIRED = (
    "event-publisher-circuit-breaker",
    "messaging.publish",
    "messaging.recovery-backoff",
    "messaging.mismatched-queues-fatal",
    "logging.encryption",
    "spring.profiles",
)
_REFUSED = {
    **SPRING,
    "rate-limiter.rest-client-config": "The limiter's client takes a scheme, host, port, username and password.",
}
# Every event is confirmed, and is kept if no queue would receive it. The rest tune the limiter's pool.
_HARMLESS = (
    *("publisher-confirm-type", "publisher-confirms", "publisher-returns", "template.mandatory"),
    *("timeout-millis", "max-per-route", "max-total"),
)


@dataclass(frozen=True, slots=True)
class FirestoreProject:
    """The location of a store in Firestore: its project and collections."""

    project: str
    cases: str
    uacs: str
    backups: str
    # The host to name in the start-up check, or `None` for no check.
    check_as: str | None


@dataclass(frozen=True, slots=True)
class GuardSettings:
    """The time-out and breaker for the calls to one other service."""

    timeout: float
    breaker: Breaker


@dataclass(frozen=True, slots=True)
class LimiterSettings:
    """The settings for the rate limiter's client."""

    # `None` turns the limiter off.
    url: str | None
    credentials: tuple[str, str] | None = field(repr=False)
    modulus: int
    guard: GuardSettings


@dataclass(frozen=True, slots=True)
class NotifySettings:
    """The settings for sending e-mail through GOV.UK Notify."""

    url: str
    api_key: str = field(repr=False)
    template_id: str
    addresses: Mapping[str, str]
    guard: GuardSettings


@dataclass(frozen=True, slots=True)
class InboundSettings:
    """The settings of the two consumers."""

    case_queue: str
    uac_queue: str
    dropped_prefixes: frozenset[str]
    concurrency: int
    prefetch: int | None
    retry: Retry

    def dropped_prefix(self, questionnaire_id: str | None) -> str | None:
        """Returns the prefix for which a UAC with this questionnaire id is dropped, or `None` if it is stored."""
        id = questionnaire_id or ""
        return id[:2] if len(id) > 2 and id[:2] in self.dropped_prefixes else None


@dataclass(frozen=True, slots=True)
class Settings:
    """The checked settings of the respondent-data service."""

    broker: str = field(repr=False)
    # `None` is an error only once the store is needed, so that `redrive explain` works without one.
    store: SqliteFile | PostgresUrl | FirestoreProject | None
    http: tuple[str, int]
    grace: float
    contention: Retry
    inbound: InboundSettings
    limiter: LimiterSettings
    notify: NotifySettings
    # `None` stands for the stand-in catalogue.
    products: Path | None
    collection_exercise_id: str
    build: Mapping[str, str]
    retired: list[str]


def read_settings(environment: Mapping[str, str], options: ServiceOptions) -> Settings:
    """Reads the settings, and raises `ConfigError` for one that cannot work."""
    given = Properties(with_system_properties(environment))
    host = environment.get("HOSTNAME") or "unknown-host"
    store = _store(given, options.store or environment.get("REDRIVE_STORE", "").strip(), host)
    http = given.text("server.address") or "127.0.0.1", given.whole("server.port", 8071, 0, 65535)
    products = given.text("productsJsonPath").removeprefix("file:")
    settings = Settings(
        broker=broker_url(given, options.broker or environment.get("REDRIVE_BROKER", "").strip()),
        store=store,
        http=options.http or http,
        grace=given.duration("spring.lifecycle.timeout-per-shutdown-phase", "30s"),
        contention=Retry(
            given.whole("cloud-storage.backoff.max-attempts", 30, 1) - 1,
            _backoff(given, "cloud-storage.backoff", 100, 1.2, 16_000),
        ),
        inbound=_inbound(given, concurrency=60 if isinstance(store, FirestoreProject) else 512),
        limiter=_limiter(given),
        notify=_notify(given),
        products=Path(products) if products else None,
        collection_exercise_id=given.text("collectionExerciseId") or "34d7f3bb-91c9-45d0-bb2d-90afce4fc790",
        build={name: given.text(f"info.{name}", "unknown") for name in ("origin", "commit", "branch", "built")},
        retired=[name for prefix in _RETIRED for name in given.given_under(prefix)],
    )
    refuse_unread(given, _REFUSED, harmless=_HARMLESS)
    return settings


def _store(given: Properties, url: str, host: str) -> SqliteFile | PostgresUrl | FirestoreProject | None:
    scheme, _, project = url.partition("://")
    suffixes = [(given.text(f"cloud-storage.{name}-schema-name") or name).lower() for name in _COLLECTIONS]
    if url and scheme.lower() != "firestore":
        if suffixes[:2] != _COLLECTIONS[:2]:
            # Two deployments that rely on these names to stay apart would share their tables.
            raise ConfigError(
                "The cloud-storage schema names only name Firestore's collections. Remove them, and give each "
                "deployment a database or file of its own."
            )
        try:
            return parse_store(url)
        except ConfigError as error:
            raise ConfigError(f"{str(error).rstrip('.')}, or firestore://PROJECT.") from None
    if not (project := project.strip("/") or given.text("GOOGLE_CLOUD_PROJECT")):
        return None
    cases, uacs, backups = (f"{project}-{suffix}" for suffix in suffixes)
    checks = given.text("CHECK_CLOUD_STORAGE_ON_STARTUP").lower() != "false"
    return FirestoreProject(project, cases, uacs, backups, host if checks else None)


def _backoff(given: Properties, prefix: str, initial: float, factor: float, most: float) -> Backoff:
    most = given.number(f"{prefix}.max", most, 0)
    initial = min(given.number(f"{prefix}.initial", initial, 0), most)
    return Backoff(initial / 1000, factor=given.number(f"{prefix}.multiplier", factor, 1), max=most / 1000)


def _inbound(given: Properties, concurrency: int) -> InboundSettings:
    # The original's production profile has the shorter name.
    concurrency = given.whole("messaging.consuming-threads", concurrency, 1, 65535)
    concurrency = given.whole(f"{_LISTENER}.consuming-threads", concurrency, 1, 65535)
    each = given.whole(f"{_LISTENER}.prefetch-count", 0, 0)
    prefixes = given.text("queueconfig.qid-filter-prefixes", "11,12,13,14").split(",")
    return InboundSettings(
        case_queue=given.text("queueconfig.case-queue") or "case.rh.case",
        uac_queue=given.text("queueconfig.uac-queue") or "case.rh.uac",
        dropped_prefixes=frozenset(filter(None, map(str.strip, prefixes))),
        concurrency=concurrency,
        prefetch=min(each * concurrency, 65535) or None,
        retry=Retry(
            given.whole(f"{_LISTENER}.con-max-attempts", 3, 1) - 1,
            _backoff(given, f"{_LISTENER}.processing-backoff", 5000, 3, 45_000),
        ),
    )


def _guard_settings(given: Properties, prefix: str, timeout: float) -> GuardSettings:
    size = given.whole(f"{prefix}.sliding-window-size", 100, 1)
    counted = given.choice(f"{prefix}.sliding-window-type", "count_based", "time_based") == "count_based"
    least = given.whole(f"{prefix}.min-number-of-calls", 100, 1)
    breaker = Breaker(
        failure_rate=given.number(f"{prefix}.failure-rate-threshold", 50, 1, 100) / 100,
        minimum_calls=min(least, size) if counted else least,
        last_calls=size if counted else None,
        window=size,
        open_for=given.number(f"{prefix}.wait-duration-seconds-in-open-state", 60, 0),
        trials=given.whole(f"{prefix}.permitted-number-of-calls-in-half-open-state", 10, 1),
        slow_after=given.number(f"{prefix}.slow-call-duration-seconds-threshold", 60, 0),
        slow_rate=given.number(f"{prefix}.slow-call-rate-threshold", 100, 1, 100) / 100,
    )
    return GuardSettings(given.number(f"{prefix}.timeout", timeout, 0.001), breaker)


def _limiter(given: Properties) -> LimiterSettings:
    client = "rate-limiter.rest-client-config"
    scheme, host = given.choice(f"{client}.scheme", "http", "https"), given.text(f"{client}.host") or "localhost"
    url = f"{scheme}://{host}:{given.whole(f'{client}.port', 8181, 1, 65535)}/json"
    user, password = given.text(f"{client}.username"), given.text(f"{client}.password")
    return LimiterSettings(
        url=url if given.switch("rate-limiter.enabled", True) else None,
        credentials=(user, password) if user and password else None,
        modulus=given.whole("loadshedding.modulus", 10, 1),
        guard=_guard_settings(given, "envoy-limiter-circuit-breaker", 4),
    )


def _notify(given: Properties) -> NotifySettings:
    simulator = "simulate-delivered{}@notifications.service.gov.uk"
    return NotifySettings(
        url=base_url(given.text("notify.base-url") or NOTIFY_API, "NOTIFY_BASEURL"),
        api_key=given.text("notify.api-key") or "dummy-key",
        template_id=given.text("webform.template-id") or "dummy-id",
        addresses={
            "EN": given.text("webform.email-en") or simulator.format(""),
            "CY": given.text("webform.email-cy") or simulator.format("-2"),
        },
        guard=_guard_settings(given, "webform-circuit-breaker", 3),
    )
