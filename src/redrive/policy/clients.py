"""Decides whether a client's error reports an outage or a time-out, without importing the client."""

from collections.abc import Callable
from functools import lru_cache

from redrive.errors import Unavailable
from redrive.policy.error_codes import OUTAGE_TESTS, TIMEOUT_TESTS, ErrorTest, is_sqlstate_outage, sqlstate
from redrive.policy.responses import http_status, is_outage_status, retry_after, server_asks_for_retry
from redrive.policy.wrapping import class_names, wrapped_error

__all__ = ["http_status", "is_timeout", "is_unavailable", "retry_after"]

# Each name is a top-level package and a class, and covers its subclasses.
_TIMEOUT_TYPES = {
    "azure.ServiceRequestTimeoutError",
    "azure.ServiceResponseTimeoutError",
    "botocore.ConnectTimeoutError",
    "builtins.TimeoutError",
    "httpx.TimeoutException",
    "opensearchpy.ConnectionTimeout",
    "psycopg.ConnectionTimeout",
    "psycopg_pool.PoolTimeout",
    "redis.TimeoutError",
    "requests.Timeout",
    "sqlalchemy.TimeoutError",
    "urllib3.ReadTimeoutError",
}
_OUTAGE_TYPES = {
    "aiohttp.ClientConnectionError",
    "aiohttp.ClientPayloadError",
    "asyncpg.TargetServerAttributeNotMatched",
    "azure.IncompleteReadError",
    "azure.ServiceRequestError",
    "azure.ServiceResponseError",
    "botocore.ChecksumError",
    "botocore.ConnectionError",
    "botocore.HTTPClientError",
    "botocore.IncompleteReadError",
    "builtins.ConnectionError",
    "http.IncompleteRead",
    "httpx.NetworkError",
    "httpx.ProxyError",
    "httpx.RemoteProtocolError",
    "opensearchpy.ConnectionError",
    "pymongo.ConnectionFailure",
    "redis.ClusterDownError",
    "redis.ConnectionError",
    "redis.OutOfMemoryError",
    "redis.ReadOnlyError",
    "redis.SlotNotCoveredError",
    "redis.TryAgainError",
    "requests.ChunkedEncodingError",
    "requests.ConnectionError",
    "requests.RetryError",
    "smtplib.SMTPServerDisconnected",
    "socket.gaierror",
    "ssl.SSLEOFError",
    "stripe.RateLimitError",
    "urllib3.ConnectTimeoutError",
    "urllib3.MaxRetryError",
    "urllib3.ProtocolError",
}
_STATEMENT_TIMEOUT = "57014"


def is_timeout(error: BaseException) -> bool:
    """Whether the error reports that a call ran out of time. Its `__cause__` is left to the caller."""
    if _passes_any(_timeout_tests(type(error)), error):
        return True
    wrapped = wrapped_error(error)
    return wrapped is not None and is_timeout(wrapped) and not http_status(error)


def is_unavailable(error: BaseException) -> bool:
    """Whether the error reports an outage or a time-out. Its `__cause__` is left to the caller."""
    if _passes_any(_outage_tests(type(error)), error):
        return True
    if status := http_status(error):
        # The server has answered, so whatever went wrong before that no longer counts.
        return is_outage_status(status) or server_asks_for_retry(error)
    wrapped = wrapped_error(error)
    return wrapped is not None and is_unavailable(wrapped)


def _passes_any(tests: tuple[ErrorTest, ...], error: BaseException) -> bool:
    return bool(tests) and any(test(error) for test in tests)


def _always(error: BaseException) -> bool:
    return True


def _find_timeout_tests(kind: type) -> tuple[ErrorTest, ...]:
    names = class_names(kind)
    if not names.isdisjoint(_TIMEOUT_TYPES):
        return (_always,)
    tests = tuple(test for name, test in TIMEOUT_TESTS.items() if name in names)
    return (*tests, lambda error: sqlstate(error) == _STATEMENT_TIMEOUT) if _may_have_sqlstate(kind) else tests


def _find_outage_tests(kind: type) -> tuple[ErrorTest, ...]:
    names = class_names(kind)
    if issubclass(kind, Unavailable) or not names.isdisjoint(_OUTAGE_TYPES):
        return (_always,)
    tests = (*_timeout_tests(kind), *(test for name, test in OUTAGE_TESTS.items() if name in names))
    return (*tests, is_sqlstate_outage) if _may_have_sqlstate(kind) else tests


def _may_have_sqlstate(kind: type) -> bool:
    # MySQL's states are too coarse: a row that is too large gets the state of a broken connection.
    return kind.__module__ != "builtins" and "pymysql.Error" not in class_names(kind)


# The tests are chosen once for each class, so an error pays nothing for the clients that did not raise it.
_timeout_tests: Callable[[type], tuple[ErrorTest, ...]] = lru_cache(maxsize=512)(_find_timeout_tests)
_outage_tests: Callable[[type], tuple[ErrorTest, ...]] = lru_cache(maxsize=512)(_find_outage_tests)
