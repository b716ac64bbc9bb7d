"""The credentials, TLS context and options with which to connect."""

import ipaddress
import os
import ssl
from pathlib import Path

from pika.credentials import ExternalCredentials, PlainCredentials

from redrive.brokers.rabbitmq.settings import Host, Options, Settings
from redrive.errors import ConfigError

_CLIENT_PROPERTIES = {
    "product": "redrive",
    "capabilities": {
        "authentication_failure_close": True,
        "basic.nack": True,
        "connection.blocked": True,
        "consumer_cancel_notify": True,
        "publisher_confirms": True,
    },
}


class Parameters:
    """All that one attempt to connect needs. It reads the files, so a reconnection picks up a rotated secret."""

    def __init__(self, settings: Settings, host: Host, purpose: str) -> None:
        self.host = host
        self.virtual_host = settings.virtual_host
        self.options = options = settings.options
        self.credentials = _credentials(settings)
        self.tls = _tls_context(options) if settings.secure else None
        name = {"connection_name": f"redrive {purpose}"}
        self.client_properties = _CLIENT_PROPERTIES | name | options.client_properties


def _credentials(settings: Settings) -> PlainCredentials | ExternalCredentials:
    options, environment = settings.options, os.environ
    username = settings.username or options.username or environment.get("REDRIVE_RABBITMQ_USERNAME")
    password = (
        settings.password
        or options.password
        or _read_secret(options.password_file)
        or environment.get("REDRIVE_RABBITMQ_PASSWORD")
        or _read_secret(environment.get("REDRIVE_RABBITMQ_PASSWORD_FILE"))
    )
    if username and password:
        return PlainCredentials(username, password)
    if not username and not password:
        if options.cert_file:
            return ExternalCredentials()
        if all(_is_loopback(name) for name, _ in settings.hosts):
            return PlainCredentials("guest", "guest")
    raise ConfigError(
        f"No RabbitMQ {'password' if username else 'user name'} was given. Put the credentials in the URL, or set "
        "REDRIVE_RABBITMQ_USERNAME and either REDRIVE_RABBITMQ_PASSWORD or REDRIVE_RABBITMQ_PASSWORD_FILE."
    )


def _tls_context(options: Options) -> ssl.SSLContext:
    if isinstance(options.ssl_context, ssl.SSLContext):
        return options.ssl_context
    reading = f"ca_file ({options.ca_file})"
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
        if options.cert_file:
            reading = f"cert_file ({options.cert_file}) with key_file ({options.key_file})"
            # Without a password, OpenSSL would ask on the terminal for that of an encrypted key.
            context.load_cert_chain(options.cert_file, options.key_file, password="")
    except OSError as error:
        raise ConfigError(f"Could not load {reading}: {error}. Give unencrypted PEM files.") from None
    return context


def _read_secret(path: str | None) -> str | None:
    if not path:
        return None
    try:
        return Path(path).read_text(encoding="utf-8-sig").strip("\r\n")
    except OSError as error:
        raise ConfigError(f"Could not read the RabbitMQ password file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"The RabbitMQ password file {path} is not UTF-8. Save it as UTF-8.") from None


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"
