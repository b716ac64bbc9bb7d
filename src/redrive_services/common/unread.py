"""Refuses the Java settings that bear on security or data and that a service has not read.

An operator who sets one believes that it is in force, so it must not be ignored. The rule works by family: any setting
under a listed prefix is refused unless the service has read it, or it only tunes performance.
"""

import re
from collections.abc import Mapping

from redrive import ConfigError
from redrive_services.common.properties import SWITCHES, Properties, letters

# Each maps some prefixes, separated by spaces, to what the operator can do instead.
Families = Mapping[str, str]

_PROXY = "Put a reverse proxy in front of the service for TLS, sign-in, CORS or a path prefix."
_JVM: Families = {
    "javax.net.ssl java.security jdk.tls": "To trust your own authority for HTTPS, name its PEM file in SSL_CERT_FILE.",
    "http.proxyHost http.proxyUser http.proxyPassword https.proxyHost socksProxyHost": (
        "The service would connect directly, and not through that proxy."
    ),
}
SPRING: Families = {
    **_JVM,
    "spring.kafka spring.rabbitmq spring.ssl": "Give the broker with --broker, and its options with --option.",
    "spring.datasource spring.data spring.jpa spring.cloud.gcp": "Give a store's address and options in its URL.",
    "spring.config spring.application.json spring.cloud.config spring.cloud.vault": (
        "Give each setting as an environment variable."
    ),
    "server.address management.server": "Choose the address with --http.",
    "server.ssl spring.security server.servlet.context-path spring.mvc.servlet.path": _PROXY,
}
QUARKUS: Families = {
    **_JVM,
    "kafka.security kafka.sasl kafka.ssl kafka.interceptor mp.messaging": (
        "Give Kafka's options in librdkafka's form with --option."
    ),
    "kafka.group.id kafka.auto.offset.reset": "Set it for each channel, under mp.messaging.incoming.CHANNEL.",
    "quarkus.datasource quarkus.infinispan-client": "Give the store with --store. Only PostgreSQL can have TLS.",
    "quarkus.config quarkus.vault quarkus.kubernetes-config quarkus.consul-config smallrye.config": (
        "Give each setting as an environment variable, or in config/application.properties."
    ),
    "quarkus.http quarkus.tls quarkus.security quarkus.oidc quarkus.keycloak quarkus.smallrye-jwt mp.jwt": _PROXY,
}

# These match a name in capitals and without punctuation.
_TUNING = re.compile(
    r"(TIMEOUT|INTERVAL|BACKOFF|LINGER)(MS)?$|HEARTBEAT|THREADS|CONCURRENCY|PREFETCH|POOLSIZE|BATCHSIZE|ACCESSLOG"
    r"|MAXPOLLRECORDS$|CLIENTID$|COMPRESSION(TYPE)?$"
)
_PROTECTION = re.compile(r"(SSL|TLS|CORS|OIDC|JWT|VAULT|CONFIG)(ENABLED)?$")


def refuse_unread(given: Properties, families: Families, *, harmless: tuple[str, ...] = ()) -> None:
    """Raises `ConfigError` for all the settings in these families that nobody has read. Call it after reading the rest.

    `harmless` holds the endings of names that may be ignored, since the service does as much or more without them.
    """
    endings, faults = tuple(map(letters, harmless)), []
    unread = [name for name, value in given.unread().items() if not _changes_nothing(letters(name), value, endings)]
    for prefixes, advice in families.items():
        starts = tuple(map(letters, prefixes.split()))
        # No value is quoted, since many are passwords.
        if names := sorted(name for name in unread if letters(name).startswith(starts)):
            faults.append(f"This service cannot honour {', '.join(names)}. {advice}")
    if faults:
        raise ConfigError("\n".join([*faults, "To start without such a setting, remove it."]))


def _changes_nothing(name: str, value: str, harmless: tuple[str, ...]) -> bool:
    switched_off = _PROTECTION.search(name) and SWITCHES.get(value.strip().lower()) is False
    return bool(switched_off or name.endswith(harmless) or _TUNING.search(name))
