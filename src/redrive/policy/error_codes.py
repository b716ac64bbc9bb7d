"""Tests for the clients that raise one class for outages and bugs alike, and tell them apart by a code or a text."""

import errno
import re
from collections.abc import Callable
from typing import Any

from redrive.policy.responses import has_aws_retry_code, is_garbled_answer, is_outage_status

ErrorTest = Callable[[Any], object]

_UNREACHABLE = {errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH, errno.EADDRNOTAVAIL}
_POSTGRES_OUTAGES = (
    *("08", "25P03"),  # The connection failed, or the server ended an idle session.
    "28",  # The login was refused.
    "53",  # The server is out of disk, memory or connections.
    "55P03",  # A lock was not granted in time.
    *("57P01", "57P02", "57P03", "57P05"),  # The server is stopping or starting, or has ended the session.
    "25006",  # It is read-only, as after a failover.
)
_MYSQL_OUTAGES = {
    *(2002, 2003, 2005, 2006, 2013, 2055),  # The client could not connect, or lost its connection.
    *(1047, 1053, 1927, 4031),  # The server is not ready, is stopping, or has ended the session.
    *(1021, 1040, 1203, 1226),  # It is out of disk or connections.
    *(1045, 1129),  # The login was refused.
    1205,  # A lock was not granted in time.
    1836,  # It is read-only.
}
_MYSQL_TIMEOUTS = {1969, 3024}
_MYSQL_FORBIDDEN_BY_OPTION = 1290
# BUSY, LOCKED, READONLY, IOERR, FULL, CANTOPEN and PROTOCOL.
_SQLITE_OUTAGES = {5, 6, 8, 10, 13, 14, 15}
_MONGODB_OUTAGES = {
    *(6, 7, 89, 9001),  # One node cannot reach another.
    *(91, 189, 10107, 11600, 11602, 13435, 13436),  # The node is stopping, or is no longer the primary.
    *(134, 262),  # No majority is available yet, or an inner operation ran out of time.
    18,  # The login was refused.
}
_MONGODB_RETRY_LABELS = ("RetryableError", "RetryableWriteError", "SystemOverloadedError")
_CLICKHOUSE_OUTAGES = {
    *(201, 202, 203, 241, 243, 252, 745),  # It is out of quota, queries, connections, memory or disk, or overloaded.
    *(209, 210, 279, 285, 319, 999),  # It cannot reach its replicas or Keeper.
    242,  # The table is read-only.
    516,  # The login was refused.
}
_CLICKHOUSE_TIMEOUT = 159
_SMTP_LOGIN_REFUSED = 535


def _text_matches(pattern: str) -> ErrorTest:
    return lambda error: re.search(pattern, str(error))


def _is_unreachable(error: OSError) -> bool:
    # When every address of a name fails, asyncio raises a bare OSError with no errno.
    return error.errno in _UNREACHABLE or str(error).startswith("Multiple exceptions:")


def sqlstate(error: BaseException) -> str:
    """Returns the SQLSTATE of a database's error, or an empty string."""
    return str(getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or "")


def is_sqlstate_outage(error: BaseException) -> bool:
    """Whether the error's SQLSTATE, read as PostgreSQL means it, reports an outage."""
    return sqlstate(error).startswith(_POSTGRES_OUTAGES)


def _is_connection_closed(error: Exception) -> bool:
    # When the server drops a pooled connection, asyncpg takes it back from the code that is still using it.
    # Its error for a bad argument is also a ValueError, and quotes the argument.
    return not isinstance(error, ValueError) and bool(re.search("closed|is closing|released back", str(error)))


def _mysql_code(error: Exception) -> object:
    return error.args[0] if error.args and isinstance(error.args[0], int) else None


def _is_mysql_outage(error: Exception) -> bool:
    code = _mysql_code(error)
    if code == _MYSQL_FORBIDDEN_BY_OPTION:
        return "read-only" in str(error)
    # PyMySQL gives the code 0 when the connection is already closed, and none when it is cut in mid-conversation.
    return code == 0 or code in _MYSQL_OUTAGES or str(error).startswith("Packet sequence number wrong")


def _is_mongodb_outage(error: Any) -> bool:
    return getattr(error, "code", None) in _MONGODB_OUTAGES or any(map(error.has_error_label, _MONGODB_RETRY_LABELS))


def _is_mongodb_timeout(error: Any) -> bool:
    # pymongo reports a refused connection as a time-out in selecting a server, which no message can cause.
    return getattr(error, "timeout", False) and type(error).__name__ != "ServerSelectionTimeoutError"


def _is_bulk_throttled(error: Any) -> bool:
    """Whether OpenSearch turned away every failed item of a bulk request for a passing reason."""
    statuses = [result.get("status") for item in error.errors for result in item.values()]
    return bool(statuses) and all(isinstance(status, int) and is_outage_status(status) for status in statuses)


def _is_stream_overloaded(error: Any) -> bool:
    """Whether Anthropic broke off a stream for a passing reason. The status is then still 200."""
    detail = error.body.get("error") if isinstance(error.body, dict) else None
    return isinstance(detail, dict) and detail.get("type") in ("overloaded_error", "rate_limit_error", "api_error")


def _grpc_code(error: Any) -> str | None:
    code = getattr(error, "code", None)
    return getattr(code() if callable(code) else getattr(error, "grpc_status_code", None), "name", None)


# Each key is a top-level package and a class. Its test applies to that class and its subclasses.
OUTAGE_TESTS: dict[str, ErrorTest] = {
    "aiohttp.ClientResponseError": is_garbled_answer,
    "aiohttp.HttpProcessingError": is_garbled_answer,
    "anthropic.APIStatusError": _is_stream_overloaded,
    "asyncpg.InterfaceError": _is_connection_closed,
    # The server has sent its last error, and asyncpg has not yet seen the socket close. State 2 is reading an error.
    "asyncpg.InternalClientError": _text_matches(r'another operation \(2\)|in the "failed" state|^not connected'),
    "botocore.ClientError": has_aws_retry_code,
    "builtins.OSError": _is_unreachable,
    "clickhouse_connect.DatabaseError": lambda error: getattr(error, "code", None) in _CLICKHOUSE_OUTAGES,
    # The client reports the server's answer with this class only after it has retried a 429, 503 or 504.
    "clickhouse_connect.OperationalError": _text_matches("^(Received ClickHouse|The ClickHouse server returned)"),
    "grpc.RpcError": lambda error: _grpc_code(error) in ("UNAVAILABLE", "RESOURCE_EXHAUSTED"),
    "opensearchpy.BulkIndexError": _is_bulk_throttled,
    "psycopg.InterfaceError": _is_connection_closed,
    "psycopg.OperationalError": lambda error: not sqlstate(error),
    "psycopg2.InterfaceError": _is_connection_closed,
    "psycopg2.OperationalError": lambda error: not sqlstate(error),
    "pymongo.PyMongoError": _is_mongodb_outage,
    "pymysql.Error": _is_mysql_outage,
    "redis.ResponseError": _text_matches("^(BUSY|MASTERDOWN|MISCONF|NOREPLICAS) "),
    "smtplib.SMTPRecipientsRefused": lambda error: {code // 100 for code, _ in error.recipients.values()} == {4},
    "smtplib.SMTPResponseException": lambda error: error.smtp_code // 100 == 4,
    "smtplib.SMTPAuthenticationError": lambda error: error.smtp_code == _SMTP_LOGIN_REFUSED,
    "sqlalchemy.DBAPIError": lambda error: error.connection_invalidated,
    "sqlite3.Error": lambda error: (getattr(error, "sqlite_errorcode", 0) & 0xFF) in _SQLITE_OUTAGES,
    "stripe.APIConnectionError": lambda error: error.should_retry,
}
TIMEOUT_TESTS: dict[str, ErrorTest] = {
    "clickhouse_connect.DatabaseError": lambda error: getattr(error, "code", None) == _CLICKHOUSE_TIMEOUT,
    "google.GoogleAPICallError": lambda error: _grpc_code(error) == "DEADLINE_EXCEEDED",
    "grpc.RpcError": lambda error: _grpc_code(error) == "DEADLINE_EXCEEDED",
    "pymongo.PyMongoError": _is_mongodb_timeout,
    "pymysql.Error": lambda error: _mysql_code(error) in _MYSQL_TIMEOUTS,
}
