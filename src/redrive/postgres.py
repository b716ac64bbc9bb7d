"""Connects asyncpg with the application's own PostgreSQL URL, directly or through a pooler such as PgBouncer.

A pooler in transaction mode may run each transaction in another session. Callers must therefore keep nothing in the
session: use SET LOCAL and transaction-level advisory locks, and neither LISTEN nor `Connection.prepare`.
"""

import re
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, quote, unquote, urlencode

from redrive.errors import ConfigError
from redrive.extras import needs_extra

if TYPE_CHECKING:
    import asyncpg

__all__ = ["PostgresDatabase", "is_postgres_url", "where_relation_exists"]

_CONNECT_TIMEOUT = 10.0
_SCHEME = re.compile(r"\s*postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
# SQLAlchemy takes any character but @ in a password. Digits and then / or ? are a port, not a password.
_CREDENTIALS = re.compile(r"(?P<user>[^:/?]*)(?::(?!\d+[/?])(?P<password>[^@]*))?@")
# These tune libpq, SQLAlchemy or another client. asyncpg would send them to the server, which would refuse them.
_OTHER_CLIENTS_OPTIONS = re.compile(
    r"keepalives(_\w+)?|tcp_user_timeout|client_encoding|fallback_application_name|load_balance_hosts"
    r"|ssl(compression|sni|certmode|keylogfile)|gssdelegation|(min|max)_protocol_version"
    r"|(prepared_)?statement_cache_size|max_cache\w+|prepare_threshold|command_timeout|async_fallback|pgbouncer"
)
# These protect the connection in ways that asyncpg cannot, so to ignore them would weaken it.
_UNSUPPORTED_PROTECTIONS = ("require_auth", "requirepeer", "sslcrldir")


def is_postgres_url(url: str) -> bool:
    """Whether the scheme is PostgreSQL's, with or without the name of a SQLAlchemy driver."""
    return bool(_SCHEME.match(url))


def split_url(url: str) -> tuple[str, str, str]:
    """Splits a URL into its login (with the @), address and query. The address holds no secret, and may be shown."""
    rest = url.partition("://")[2]
    login = credentials.group() if (credentials := _CREDENTIALS.match(rest)) else ""
    address, _, query = rest.removeprefix(login).partition("?")
    if "@" in address + query.partition("=")[0]:
        raise _unparsable()
    return login, address, query


def where_relation_exists(name: str) -> str:
    """Returns SQL to put after FROM, which gives a row if the table or index need not be created.

    `name` is an SQL expression. A relation further along the search path may be another tenant's, so it counts only if
    the role cannot create its own.
    """
    return f"""pg_class WHERE oid = to_regclass(quote_ident({name})) AND (
        relnamespace = to_regnamespace(quote_ident(current_schema()))
        OR NOT has_schema_privilege(current_schema(), 'CREATE'))"""


class PostgresDatabase:
    """The database at a URL in libpq's or SQLAlchemy's style. Building one checks the URL and does no I/O.

    A statement that takes longer than `command_timeout` seconds raises `TimeoutError`.
    """

    def __init__(self, url: str, *, command_timeout: float | None = 30.0) -> None:
        with needs_extra("postgres"):
            import asyncpg
        self._asyncpg = asyncpg
        self._arguments: dict[str, Any] = _connect_arguments(url) | {"command_timeout": command_timeout}

    async def connect(self) -> "asyncpg.Connection[Any]":
        """Opens a connection. A URL that cannot work raises `ConfigError`; other errors are asyncpg's own."""
        connection = await self._open()
        try:
            # A pooler makes up the process id that it gives its client.
            status = await connection.execute(f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid():d}")
        except BaseException:
            connection.terminate()
            raise
        if status == "SELECT 1":
            return connection
        # Prepared statements halve the round trips, but they belong to a session, which a pooler does not keep.
        connection.terminate()
        return await self._open(statement_cache_size=0)

    def pool(self, *, min_size: int = 1, max_size: int = 10) -> "asyncpg.Pool[Any]":
        """Makes a pool of such connections. Await it, or use it in `async with`, to open it."""
        return self._asyncpg.create_pool(
            min_size=min_size, max_size=max_size, connect=lambda *_, **__: self.connect(), reset=_skip_reset
        )

    async def _open(self, **options: Any) -> "asyncpg.Connection[Any]":
        try:
            connection: asyncpg.Connection[Any] = await self._asyncpg.connect(**self._arguments, **options)
        except OSError:  # A refused certificate is also a ValueError.
            raise
        except self._asyncpg.ClientConfigurationError as error:
            raise ConfigError(f"The PostgreSQL URL cannot be used: {error}") from None
        except ValueError:  # Its text may quote part of a password.
            raise _unparsable() from None
        return connection


async def _skip_reset(connection: object) -> None:
    """Callers keep nothing in the session, so a released connection needs no round trip to reset it."""


def _connect_arguments(url: str) -> dict[str, Any]:
    if not (scheme := _SCHEME.match(url)):
        raise ConfigError("A PostgreSQL URL has the form postgresql://USER:PASSWORD@HOST/NAME.")
    rest, login = url[scheme.end() :].strip(), ""
    if re.search(r"[\0\ud800-\udfff]", rest):
        raise ConfigError("The PostgreSQL URL holds a NUL or bytes that are not valid UTF-8.")
    if credentials := _CREDENTIALS.match(rest):
        login = ":".join(quote(unquote(part or ""), safe="") for part in credentials.groups()) + "@"
        rest = rest[credentials.end() :]
    location, _, query = rest.partition("?")
    if "@" in location.partition("/")[0]:
        raise _unparsable()
    # SQLAlchemy repeats `host` for each server, where libpq has one list.
    options = {
        name: ",".join(values) if name == "host" else values[-1]
        for name, values in parse_qs(query).items()
        if not _OTHER_CLIENTS_OPTIONS.fullmatch(name)
    }
    if "hostaddr" in options:
        options.setdefault("host", options.pop("hostaddr"))
    arguments = {"timeout": _take_timeout(options), "ssl": _take_tls(options)}
    return arguments | {"dsn": f"postgresql://{login}{location}?{urlencode(options)}"}


def _take_timeout(options: dict[str, str]) -> float:
    """Removes the limit on connecting from `options`. Zero, libpq's word for no limit, gets our default."""
    given = options.pop("connect_timeout", options.pop("timeout", "0"))
    if not re.fullmatch(r"\d+(\.\d+)?", given):
        raise ConfigError("connect_timeout in the PostgreSQL URL must be a number of seconds.")
    return float(given) or _CONNECT_TIMEOUT


def _take_tls(options: dict[str, str]) -> bool | None:
    """Rewrites the security options as asyncpg knows them. True means to verify with the system's authorities."""
    unsupported = [name for name in _UNSUPPORTED_PROTECTIONS if name in options]
    if options.pop("gssencmode", None) == "require":
        unsupported.append("gssencmode")
    if unsupported:
        raise ConfigError(
            f"redrive connects with asyncpg, which cannot honour {unsupported[0]} in the PostgreSQL URL. "
            "Give redrive a URL without it, and with sslmode=verify-full to be sure of the server."
        )
    if mode := options.pop("ssl", None):
        options.setdefault("sslmode", {"true": "require", "false": "disable"}.get(mode.lower(), mode))
    if options.pop("channel_binding", None) == "require":
        # asyncpg has no channel binding. Verifying the certificate also keeps out a man in the middle.
        options["sslmode"] = "verify-full"
        options.setdefault("sslrootcert", "system")
    return True if options.get("sslrootcert") == "system" else None


def _unparsable() -> ConfigError:
    return ConfigError("The PostgreSQL URL does not parse. Percent-encode any @, / or # in its password.")
