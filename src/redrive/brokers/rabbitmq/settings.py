"""Reads and checks the URL and the options. No I/O."""

import re
import ssl
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import unquote

from msgspec import Meta, Struct

from redrive.brokers.shared.options import parse_options
from redrive.errors import ConfigError

Host = tuple[str, int]

MAX_PARTITIONS = 64
_HOST = re.compile(
    r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<name>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?))(?::(?P<port>[0-9]{1,5}))?"
)
_AMAZON_MQ = re.compile(r".+\.mq\..+\.(amazonaws\.com(\.cn)?|on\.aws)\.?", re.IGNORECASE)
_FORM = "amqp[s]://USER:PASSWORD@HOST:PORT[,HOST:PORT]/VHOST"
_CONNECT_TIMEOUT = 5.0


class Options(Struct, frozen=True):
    """The options that docs/reference/rabbitmq.md describes."""

    username: str | None = None
    password: str | None = None
    password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    ssl_context: Any = None
    declare: bool = True
    confirm: bool = True
    persistent: bool = True
    publish_timeout: Annotated[float, Meta(gt=0, le=86_400)] = 30.0
    prefetch: Annotated[int, Meta(ge=1, le=65_535)] | None = None
    partitions: Annotated[int, Meta(ge=2, le=MAX_PARTITIONS)] | None = None
    # For printing the topology, which is done with no connection to ask.
    server_version: Annotated[str, Meta(pattern=r"^[0-9]{1,3}(\.[0-9]{1,3}){1,2}$")] = "4.2"
    heartbeat: Annotated[int, Meta(ge=0, le=65_535)] = 30
    frame_max: Annotated[int, Meta(ge=8192, le=131_072)] = 131_072
    socket_timeout: Annotated[float, Meta(gt=0, le=3600)] = _CONNECT_TIMEOUT
    stack_timeout: Annotated[float, Meta(gt=0, le=3600)] = 2 * _CONNECT_TIMEOUT
    tcp_options: dict[str, int] | None = None
    client_properties: dict[str, Any] = {}


class Settings:
    """What the URL and the options say. No error quotes the URL, since a malformed one may have a password anywhere."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        scheme, _, rest = url.partition("://")
        _refuse_ambiguous(rest)
        # The last "@", since passwords come with unescaped "@", "/" and "?" in them.
        userinfo, _, rest = rest.rpartition("@")
        rest, _, query = rest.partition("?")
        hosts, _, path = rest.partition("/")
        self.secure = scheme == "amqps"
        self.hosts = [self._host(text.strip()) for text in hosts.split(",")]
        self.is_amazon_mq = any(_AMAZON_MQ.fullmatch(name) for name, _ in self.hosts)
        self.virtual_host = unquote(path) or "/"
        self.options = _checked(parse_options(Options, "RabbitMQ", query, options))
        self.username, self.password = (unquote(part) for part in userinfo.partition(":")[::2])
        files = self.options.ca_file or self.options.cert_file or self.options.key_file
        if not self.secure and (files or self.options.ssl_context):
            raise ConfigError("TLS options were given, but the URL begins with amqp://. Use amqps://.")

    def _host(self, text: str) -> Host:
        found = _HOST.fullmatch(text)
        port = int(found["port"] or (5671 if self.secure else 5672)) if found else 0
        if not found or not 0 < port < 65_536:
            raise ConfigError(f"The RabbitMQ URL has a missing or malformed host or port. Use {_FORM}.")
        return found["v6"] or found["name"], port


def spell_host(host: Host) -> str:
    """The host and port as a URL would have them."""
    name, port = host
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def _refuse_ambiguous(rest: str) -> None:
    """Refuses a URL with an "@" after a well-formed host, since a wrong guess could send a password to a stranger."""
    authority, *after = re.split("[/?]", rest, maxsplit=1)
    if "@" in "".join(after) and _HOST.fullmatch(authority.rpartition("@")[2].rpartition(",")[2].strip()):
        raise ConfigError(
            'The RabbitMQ URL can be read in two ways. In a name, password or option, write "@" as %40, "/" as %2F '
            'and "?" as %3F.'
        )


def _checked(options: Options) -> Options:
    if not isinstance(options.ssl_context, ssl.SSLContext | None):
        raise ConfigError("ssl_context must be an ssl.SSLContext. For a private authority, give ca_file.")
    if options.key_file and not options.cert_file:
        raise ConfigError("key_file was given without cert_file. Give both.")
    return options
