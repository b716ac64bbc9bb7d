"""Reads the errors of common clients without importing them."""

import errno
from collections.abc import Callable
from functools import lru_cache

from redrive.errors import Unavailable

# Each name is a top-level package and a class, and covers its subclasses.
_TIMEOUT_TYPES = {
    "builtins.TimeoutError",
    "httpx.TimeoutException",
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
    "builtins.ConnectionError",
    "http.IncompleteRead",
    "httpx.NetworkError",
    "httpx.ProxyError",
    "httpx.RemoteProtocolError",
    "redis.ClusterDownError",
    "redis.ConnectionError",
    "redis.OutOfMemoryError",
    "redis.ReadOnlyError",
    "redis.TryAgainError",
    "requests.ChunkedEncodingError",
    "requests.ConnectionError",
    "requests.RetryError",
    "socket.gaierror",
    "ssl.SSLEOFError",
    "urllib3.ConnectTimeoutError",
    "urllib3.MaxRetryError",
    "urllib3.ProtocolError",
}
_UNREACHABLE = {errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH, errno.EADDRNOTAVAIL}
# These SQLSTATEs mean a connection fault, exhausted resources, a server that is stopping or starting, a server that is
# read-only after a failover, and a session that was cut off.
_OUTAGE_SQLSTATES = ("08", "53", "57P01", "57P02", "57P03", "25006", "25P03")
_STATEMENT_TIMEOUT = "57014"
# A mistaken header must not hold a key for days.
LONGEST_RETRY_AFTER = 3600.0


def is_timeout(error: BaseException) -> bool:
    """Whether the error is a time-out from Python or from a well-known client."""
    error = _unwrapped(error)
    return (
        not _TIMEOUT_TYPES.isdisjoint(_base_names(type(error)))
        or _sqlstate(error) == _STATEMENT_TIMEOUT
        or _grpc_code(error) == "DEADLINE_EXCEEDED"
    )


def is_unavailable(error: BaseException) -> bool:
    """Whether the error says that a dependency is down, overloaded or too slow."""
    error = _unwrapped(error)
    return (
        isinstance(error, Unavailable)
        or not _OUTAGE_TYPES.isdisjoint(_base_names(type(error)))
        or is_timeout(error)
        or (status := http_status(error) or 0) in (408, 429)
        or status >= 500
        or _is_malformed_response(error)
        or _is_unreachable(error)
        or _is_database_outage(error)
        or _grpc_code(error) in ("UNAVAILABLE", "RESOURCE_EXHAUSTED")
    )


def http_status(error: BaseException) -> int | None:
    """Returns the HTTP status that a client's error carries, if it has one."""
    if _is_malformed_response(error):
        return None
    for holder in (error, getattr(error, "response", None)):
        for name in ("status", "status_code"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 100 <= status <= 599:
                return status
    return None


def retry_after(error: BaseException, now: float) -> float:
    """The wait that the error asks for, or 0. `now` is the epoch time, since the header may hold a date."""
    try:
        asked = getattr(error, "retry_after", None)
        if not isinstance(asked, int | float):
            headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None)
            asked = _parse_retry_after(str(headers["Retry-After"]), now) if headers else 0.0
    except Exception:
        # There is no such header or it is malformed, or the error's own attributes raise.
        return 0.0
    return float(min(asked, LONGEST_RETRY_AFTER)) if asked > 0 else 0.0


def _parse_retry_after(header: str, now: float) -> float:
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and seldom needed.

    date = parsedate_tz(header)
    return mktime_tz(date) - now if date else float(header)


def _names_of_bases(kind: type) -> frozenset[str]:
    return frozenset(f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__)


_base_names: Callable[[type], frozenset[str]] = lru_cache(maxsize=512)(_names_of_bases)


def _unwrapped(error: BaseException) -> BaseException:
    """Returns the socket's error from inside urllib's, which keeps it in `reason` and not in `__cause__`."""
    reason = getattr(error, "reason", None) if "urllib.URLError" in _base_names(type(error)) else None
    return reason if isinstance(reason, BaseException) else error


def _is_malformed_response(error: BaseException) -> bool:
    """Whether aiohttp could not parse the response. It reports that as status 400, though no server said so."""
    if "aiohttp.ClientResponseError" in _base_names(type(error)):
        error = error.__cause__ or error
    return "aiohttp.HttpProcessingError" in _base_names(type(error))


def _is_unreachable(error: BaseException) -> bool:
    # When every address of a name fails, asyncio raises a bare OSError with no errno.
    return isinstance(error, OSError) and (error.errno in _UNREACHABLE or str(error).startswith("Multiple exceptions:"))


def _sqlstate(error: BaseException) -> str:
    return str(getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or "")


def _is_database_outage(error: BaseException) -> bool:
    if state := _sqlstate(error):
        return state.startswith(_OUTAGE_SQLSTATES)
    bases = _base_names(type(error))
    if not bases.isdisjoint(("asyncpg.InterfaceError", "psycopg.InterfaceError", "psycopg2.InterfaceError")):
        return "closed" in str(error)
    return not bases.isdisjoint(("psycopg.OperationalError", "psycopg2.OperationalError"))


def _grpc_code(error: BaseException) -> str | None:
    code = getattr(error, "code", None) if "grpc.RpcError" in _base_names(type(error)) else None
    return getattr(code() if callable(code) else getattr(error, "grpc_status_code", None), "name", None)
