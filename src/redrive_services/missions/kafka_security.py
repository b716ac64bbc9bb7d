"""Translates the Java Kafka client's security settings into librdkafka's options."""

import re
import shlex
from collections.abc import Callable

from redrive import ConfigError

_SAME_IN_BOTH = ("security.protocol", "sasl.mechanism", "ssl.endpoint.identification.algorithm")
_PASSWORD_LOGIN = re.compile(r"\S*\.(?:Plain|Scram)LoginModule\s+required\s+(.*);", re.DOTALL)


def security_options(setting: Callable[[str], str]) -> dict[str, str]:
    """Returns the options for TLS and SASL. `setting` gives a Java setting's value, which is empty if it is unset."""
    options = {name: setting(name) for name in _SAME_IN_BOTH if setting(name)}
    if jaas := setting("sasl.jaas.config"):
        options |= _login(jaas)
    if authorities := setting("ssl.truststore.location"):
        if setting("ssl.truststore.type").upper() != "PEM":
            raise ConfigError(
                "Kafka's trust store must be a PEM file. Export its certificates with `keytool -list -rfc`, name that "
                "file in kafka.ssl.truststore.location, and set kafka.ssl.truststore.type=PEM."
            )
        options["ssl.ca.location"] = authorities
    return options


def _login(jaas: str) -> dict[str, str]:
    found = _PASSWORD_LOGIN.fullmatch(jaas)
    try:
        values = dict(word.partition("=")[::2] for word in shlex.split(found[1] if found else ""))
    except ValueError:
        values = {}
    if values.keys() != {"username", "password"}:
        raise ConfigError(
            "kafka.sasl.jaas.config must name PlainLoginModule or ScramLoginModule, followed by "
            '`required username="USER" password="PASSWORD";`. For another login, remove it and use --option.'
        )
    return {f"sasl.{name}": value for name, value in values.items()}
