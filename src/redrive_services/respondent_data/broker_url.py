"""Turns the original's `spring.rabbitmq` settings into a broker URL."""

from pathlib import Path
from urllib.parse import quote, urlencode

from redrive import ConfigError
from redrive_services.common.properties import Properties

_SSL = "spring.rabbitmq.ssl"


def broker_url(given: Properties, override: str) -> str:
    """Returns the broker's URL. An `override` replaces the address and the credentials, but cannot turn TLS off."""
    wants_tls, files = given.switch(f"{_SSL}.enabled", False), _tls_files(given)
    _refuse_other_tls(given)
    address = _address(given)
    url = override or f"{'amqps' if wants_tls else 'amqp'}://{address}"
    if url.lower().startswith("amqps://"):
        return f"{url}{'&' if '?' in url.rpartition('@')[2] else '?'}{urlencode(files)}" if files else url
    if wants_tls:
        raise ConfigError(
            "SPRING_RABBITMQ_SSL_ENABLED asks for TLS, but the URL in --broker or REDRIVE_BROKER does not begin with "
            "amqps://. Change the URL, or remove that setting."
        )
    if files and not given.text(f"{_SSL}.enabled"):
        raise ConfigError(
            "RabbitMQ has a trust store or a key store, but TLS is off. Set SPRING_RABBITMQ_SSL_ENABLED=true, and "
            "begin any broker URL with amqps://."
        )
    return url


def _address(given: Properties) -> str:
    user, password, vhost = (
        quote(given.text(f"spring.rabbitmq.{name}") or default, safe="")
        for name, default in (("username", "guest"), ("password", "guest"), ("virtualhost", "/"))
    )
    host, port = given.text("spring.rabbitmq.host") or "localhost", given.whole("spring.rabbitmq.port", 35672, 1, 65535)
    hosts = given.text("spring.rabbitmq.addresses") or f"{host}:{port}"
    if set(hosts) & set("/@?"):
        raise ConfigError(
            "SPRING_RABBITMQ_HOST takes a host, and SPRING_RABBITMQ_ADDRESSES takes HOST:PORT[,HOST:PORT]. Put a whole "
            "URL in REDRIVE_BROKER."
        )
    return f"{user}:{password}@{hosts}/{vhost}"


def _tls_files(given: Properties) -> dict[str, str]:
    """Returns the URL's options for the trust store and the key store, which must be PEM files."""
    files = {}
    for store, option, export in (("trust", "ca_file", "-nokeys"), ("key", "cert_file", "-nodes")):
        if not (path := given.text(f"{_SSL}.{store}-store").removeprefix("file:")):
            continue
        setting = f"SPRING_RABBITMQ_SSL_{store.upper()}STORE"
        try:
            is_pem = b"-----BEGIN" in Path(path).read_bytes()
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}. Check {setting}.") from None
        if not is_pem:
            raise ConfigError(
                f"{setting} must name a PEM file, and {path} is not one. Convert PKCS #12 with `openssl pkcs12 -in "
                f"STORE {export} -out {store}.pem`. For JKS, first run `keytool -importkeystore -deststoretype pkcs12`."
            )
        given.choice(f"{_SSL}.{store}-store-type", "pem")
        files[option] = path
    return files


def _refuse_other_tls(given: Properties) -> None:
    """TLS is always version 1.2 or later, and the server's certificate and name are always checked."""
    given.choice(f"{_SSL}.algorithm", "tls", "tlsv1.2")
    for check in ("validate-server-certificate", "verify-hostname"):
        if not given.switch(f"{_SSL}.{check}", True):
            raise ConfigError(
                f"{_SSL}.{check} cannot be turned off. Remove that setting, connect by a name that is in the server's "
                "certificate, and give its authority's PEM file in SPRING_RABBITMQ_SSL_TRUSTSTORE."
            )
