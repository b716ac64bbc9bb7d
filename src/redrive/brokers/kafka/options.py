"""Turns a URL and the user's options into the settings of each librdkafka client."""

import asyncio
import logging
import re
import secrets
import zlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, Producer

from redrive.brokers.kafka.hosted import service_at
from redrive.brokers.kafka.oauth import TokenCallback
from redrive.errors import BrokerUnreachable, ConfigError

_Client = TypeVar("_Client")

_ADDRESS = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(?P<port>\d{1,5}))?", re.ASCII)
_SECRET = re.compile(r"password|secret|passphrase|jaas|\.pem$|oauthbearer\.config|private")
_LAST_KEY = "redrive.end.of.options"
_YES, _NO, _ALL = ("true", "t", "1"), ("false", "f", "0"), ("all", "-1")
_EARLIEST, _LATEST = ("earliest", "smallest", "beginning"), ("latest", "largest", "end")

# The keys that our promises rest on: the values that each may have, and why.
_GUARDED: dict[str, tuple[tuple[str, ...], str]] = {
    "bootstrap.servers": ((), "the brokers belong in the URL"),
    "metadata.broker.list": ((), "the brokers belong in the URL"),
    "group.id": ((), "the group is the app's name, or a consumer's group="),
    "transactional.id": ((), "redrive does not publish in transactions"),
    "error_cb": ((), "redrive needs it to report the broker's state"),
    "default.topic.config": ((), "its settings can be given as options of their own"),
    "enable.auto.commit": (_NO, "messages would be committed before they are handled"),
    "enable.partition.eof": (_YES, "a partition that ends in a transaction marker would never be finished"),
    "enable.idempotence": (_YES, "published messages could be reordered"),
    "acks": (_ALL, "a confirmed message could be lost"),
    "request.required.acks": (_ALL, "a confirmed message could be lost"),
    "delivery.report.only.error": (_NO, "nothing published would ever be confirmed"),
    "auto.offset.reset": (_EARLIEST + _LATEST, "a new group must start at either earliest or latest"),
}
_COMMON = {
    "client.id": "redrive",
    "allow.auto.create.topics": False,
    "reconnect.backoff.max.ms": 2000,
}
_DELIVERY_TIMEOUT_MS = 30_000
_PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    # A handler waits for its publish, so lingering costs more than the larger batches gain.
    "linger.ms": 0,
    "delivery.timeout.ms": _DELIVERY_TIMEOUT_MS,
    "topic.metadata.propagation.max.ms": 5000,
    # The topic's limit decides. The client's default is lower, and would refuse records that we have consumed.
    "message.max.bytes": 100 * 2**20,
    "queue.buffering.max.kbytes": 128 * 2**10,
}
_READER = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
    "queued.min.messages": 40_000,
    "queued.max.messages.kbytes": 16 * 2**10,
    "fetch.queue.backoff.ms": 5,
    # A resumed partition waits out the fetch in flight.
    "fetch.wait.max.ms": 100,
    # Otherwise the client learns that a frozen leader has been replaced only when its fetch times out, after a minute.
    "topic.metadata.refresh.interval.ms": 3000,
    "metadata.max.age.ms": 180_000,
}
_FETCH_BYTES = 8 * 2**20
# A session this long outlasts the election of a new coordinator.
_LONG_SESSION_MS = 20_000
_SPARE_SERVERS = 3


class _ClientLog:
    """librdkafka repeats itself at every reconnection. `Health` tells the user once, so its lines are for debugging."""

    def log(self, level: int, text: str, *values: object) -> None:
        logging.getLogger("redrive.kafka").debug(text, *values)


class Options:
    """The checked options of one transport, and the clients that are built from them."""

    def __init__(self, url: str, given: Mapping[str, Any]) -> None:
        self.servers = _servers(url)
        # Other nodes of the cluster, which a new client can start from if those in the URL are down.
        self._spare_servers: list[str] = []
        self._given = {key: value.strip() if _is_padded(key, value) else value for key, value in given.items()}
        self.partitions = self._number("redrive.partitions", 12)
        self._service = service_at(self.servers, self._given)
        self.commit_gap = self._service.commit_gap
        # It is 0 unless the user has chosen.
        self.replication = self._number("redrive.replication", 0)
        self._given.pop("redrive.partitions", None)
        self._given.pop("redrive.replication", None)
        # A supervisor sets it to RUN.INDEX, which no other live process has.
        self._worker = str(self._given.pop("redrive.worker", ""))
        self._check_guarded()
        self._check_names()
        self._tokens = TokenCallback(self._given["oauth_cb"]) if "oauth_cb" in self._given else None
        if self._tokens:
            self._given["oauth_cb"] = self._tokens
        timeout_key = "message.timeout.ms" if "message.timeout.ms" in self._given else "delivery.timeout.ms"
        self.publish_timeout = self._number(timeout_key, _DELIVERY_TIMEOUT_MS) / 1000
        self.starts_at_end = self._word("auto.offset.reset", "earliest") in _LATEST
        self._classic = self._word("group.protocol", "classic") == "classic"
        strategy = self._word("partition.assignment.strategy", "cooperative-sticky")
        self.cooperative = not self._classic or "cooperative" in strategy
        static = bool(self._worker or self._given.get("group.instance.id"))
        # Whether a member that dies in a hand-over can leave partitions with no owner.
        self.may_leave_unowned = static and self._classic and self.cooperative
        poll_limit = self._number("max.poll.interval.ms", 300_000)
        self._session_ms = self._number("session.timeout.ms", min(self._service.session_ms, poll_limit))
        self._fetch_bytes = max(_FETCH_BYTES, self._number("message.max.bytes", _FETCH_BYTES))

    def admin(self, on_error: Callable[[KafkaError], None]) -> dict[str, Any]:
        """The settings of an admin client."""
        # An admin client is a producer underneath. An idempotent one would stop for good if it may not write.
        return self._settings({}) | {"error_cb": on_error, "enable.idempotence": False}

    def producer(self) -> dict[str, Any]:
        """The settings of a producer."""
        # The client raises a fatal error only if there is a callback. The admin client reports the other errors.
        return self._settings({**_PRODUCER, **self._service.producer}) | {"error_cb": lambda _: None}

    def reader(self, group: str) -> dict[str, Any]:
        """The settings of a consumer that chooses its own offsets, and must notice one that is out of range."""
        defaults = _READER | {"fetch.max.bytes": self._fetch_bytes}
        if self._classic:  # The client holds it against `max.poll.interval.ms` even if it never joins.
            defaults["session.timeout.ms"] = self._session_ms
        settings = self._settings(defaults) | {"group.id": group, "auto.offset.reset": "error"}
        settings.pop("group.instance.id", None)
        return settings

    def static_id(self, topics: Collection[str], *, first: bool) -> str | None:
        """The static id that redrive gives a member, if any. The `consumer` protocol would refuse one that is reused.

        Under its own id, a restarted worker gets its partitions back without waiting out its old session. Only a
        process's `first` member has that id, since a later one and its predecessor would fence each other.
        """
        if not self._classic or self._given.get("group.instance.id"):
            return None
        if self._worker and first:
            # The broker does not rebalance for a static member that comes back wanting other topics.
            return f"redrive.{self._worker}.{zlib.crc32(' '.join(sorted(topics)).encode()):08x}"
        # A short session ends while a dead coordinator is being replaced. Without an id the client then joins as a
        # stranger, and the new coordinator waits a whole session for the member that it knew.
        return f"redrive.{secrets.token_hex(8)}" if self._session_ms < _LONG_SESSION_MS else None

    def member(self, group: str, topic: str, static_id: str | None = None) -> dict[str, Any]:
        """The settings of a consumer that joins the group. `topic` is the first that it reads."""
        defaults: dict[str, Any] = {"group.protocol": "consumer"}
        if self._classic:
            defaults = {
                "group.protocol": "classic",
                "partition.assignment.strategy": "cooperative-sticky",
                "heartbeat.interval.ms": max(1, min(self._service.heartbeat_ms, self._session_ms // 4)),
            }
        if instance := self._given.get("group.instance.id"):
            # An app's members share a group, and would fence each other under one id.
            index = self._worker.partition(".")[2]
            defaults["group.instance.id"] = ".".join(filter(None, (str(instance), index, topic)))
        elif static_id:
            defaults["group.instance.id"] = static_id
        return defaults | self.reader(group)

    def add_spare_servers(self, addresses: Collection[str]) -> None:
        """Lets new clients start from a few of these nodes too, in place of any that were added before."""
        given = self.servers.split(",")
        self._spare_servers = [address for address in addresses if address not in given][:_SPARE_SERVERS]

    async def connect(self, client: Callable[[dict[str, Any]], _Client], settings: dict[str, Any]) -> _Client:
        """Builds a client without holding up the event loop."""
        return await asyncio.to_thread(self.build, client, settings)

    def build(self, client: Callable[[dict[str, Any]], _Client], settings: dict[str, Any]) -> _Client:
        """Builds a client. With `oauth_cb` this blocks for 1 to 10 s, until the client has its first token."""
        try:
            return client(settings)
        except (KafkaException, SystemError, TypeError, ValueError, AttributeError) as error:
            # A consumer's constructor wraps the error in a SystemError.
            cause = error.__cause__ if isinstance(error, SystemError) else error
            if isinstance(cause, KafkaException) and cause.args[0].code() == KafkaError.SASL_AUTHENTICATION_FAILED:
                why = self.token_failure or "oauth_cb did not return a token and its expiry time within 10 s"
                raise BrokerUnreachable(f"There is no OAuth token for Kafka at {self.servers}: {why}") from None
            raise self._refusal(error) from None

    @property
    def token_failure(self) -> str:
        """What `oauth_cb` raised, if its latest call failed."""
        return self.without_secrets(self._tokens.failure) if self._tokens else ""

    def without_secrets(self, text: str) -> str:
        """The text, with every password and key among the options masked."""
        for key, value in self._given.items():
            if _SECRET.search(key) and str(value):
                text = text.replace(str(value), "***")
        return text

    def _settings(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        servers = ",".join([self.servers, *self._spare_servers])
        common = {"bootstrap.servers": servers, "logger": _ClientLog(), **_COMMON, **self._service.common}
        return {**common, **defaults, **self._given}

    def _word(self, key: str, default: str) -> str:
        return str(self._given.get(key, default)).lower()

    def _number(self, key: str, default: int) -> int:
        if key not in self._given:
            return default
        text = str(self._given[key])
        if not re.fullmatch(r"0*[1-9][0-9]{0,9}", text):
            raise ConfigError(f"The Kafka option {key} must be a whole number, 1 or more; got {text!r}.")
        return int(text)

    def _check_guarded(self) -> None:
        for key, value in self._given.items():
            if value is None:
                raise ConfigError(f"The Kafka option {key} has no value. Give it one, or leave it out.")
            allowed, reason = _GUARDED.get(key.removeprefix("topic."), (None, ""))
            if allowed is not None and str(value).lower() not in allowed:
                setting = f"be {value!r}" if allowed else "be set"
                raise ConfigError(f"The Kafka option {key} cannot {setting}: {reason}. Leave it out.")

    def _check_names(self) -> None:
        """Refuses options that librdkafka would, with no I/O.

        It stops at the first bad option, so a last one that is always bad tests the rest and builds no client.
        """
        try:
            Producer({**self._given, _LAST_KEY: ""})
        except (KafkaException, TypeError, ValueError, AttributeError) as error:
            if _LAST_KEY not in str(error):
                raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> ConfigError:
        cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
        return ConfigError(
            f"The Kafka client refuses its options: {self.without_secrets(cause).rstrip('.')}. "
            "They are librdkafka's: see its CONFIGURATION.md."
        )


def _is_padded(key: object, value: object) -> bool:
    if not isinstance(key, str):
        raise ConfigError(f"A Kafka option's name must be text, such as 'linger.ms'; got {key!r}.")
    return isinstance(value, str) and not _SECRET.search(key)


def _servers(url: str) -> str:
    rest = url.partition("://")[2].rstrip("/")
    if "@" in rest or "?" in rest:
        raise ConfigError(
            "A Kafka URL takes no credentials or query. Use kafka://HOST:PORT, and give the rest as options: "
            "security.protocol, sasl.mechanism, sasl.username and sasl.password."
        )
    addresses = [address.strip().removeprefix("kafka://") for address in rest.split(",")]
    for number, address in enumerate(addresses, 1):
        found = _ADDRESS.fullmatch(address)
        if not found or not 0 < int(found["port"] or 9092) < 65536:
            # It is not quoted, since it may be a misplaced password.
            raise ConfigError(f"Address {number} of the Kafka URL is not valid. Use kafka://HOST:PORT[,HOST:PORT...].")
    return ",".join(addresses)
