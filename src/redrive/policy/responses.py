"""Reads the HTTP response behind a client's error: its status, and whether and when it says to try again."""

import re
from typing import Any

from redrive.policy.wrapping import class_names, wrapped_error

# A mistaken header must not hold a key for days.
LONGEST_RETRY_AFTER = 3600.0
# OpenAI and Anthropic, Azure, and AWS give the wait in milliseconds.
_MILLISECOND_HEADERS = ("retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after")
_SHOULD_RETRY_HEADERS = ("x-should-retry", "stripe-should-retry")
# botocore retries these error codes, though AWS sends most of them with the status 400.
_AWS_RETRY_CODES = {
    "BandwidthLimitExceeded",
    "EC2ThrottledException",
    "ExpiredToken",
    "ExpiredTokenException",
    "IDPCommunicationError",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "ReplicatedWriteConflictException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "RequestTimeout",
    "RequestTimeoutException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "TransactionInProgressException",
}


def http_status(error: BaseException) -> int | None:
    """Returns the HTTP status of the response that caused this error, if there was one."""
    status = _stated_status(error)
    if status is None:
        wrapped = wrapped_error(error)
        return None if wrapped is None else http_status(wrapped)
    # Neither of these is a bad request, so a rule such as `Rule(Status(400), Invalid())` must not take them.
    if is_garbled_answer(error) or (not is_outage_status(status) and has_aws_retry_code(error)):
        return None
    return status


def is_outage_status(status: int) -> bool:
    """Whether an HTTP status says that the server cannot answer now."""
    return status in (408, 429) or status >= 500


def is_garbled_answer(error: BaseException) -> bool:
    """Whether aiohttp could not parse the answer. It then reports the status 400, though no server said so."""
    if "aiohttp.ClientResponseError" in class_names(type(error)):
        error = error.__cause__ or error
    return "aiohttp.HttpProcessingError" in class_names(type(error))


def has_aws_retry_code(error: Any) -> bool:
    """Whether this is botocore's error for throttling, or for another passing fault."""
    is_aws = "botocore.ClientError" in class_names(type(error))
    return is_aws and error.response.get("Error", {}).get("Code") in _AWS_RETRY_CODES


def server_asks_for_retry(error: BaseException) -> bool:
    """Whether a header of the response says that the same request should be sent again."""
    headers = _headers(error)
    return any(headers.get(name) == "true" for name in _SHOULD_RETRY_HEADERS)


def retry_after(error: BaseException, now: float) -> float:
    """Returns the seconds that the error asks us to wait, or 0. `now` is the epoch time, for a header with a date."""
    try:
        asked = _stated_wait(error, now)
    except Exception:
        # The header is malformed, or the error's own attributes raise.
        return 0.0
    return float(min(asked, LONGEST_RETRY_AFTER)) if asked > 0 else 0.0


def _stated_status(error: Any) -> int | None:
    names, response = class_names(type(error)), getattr(error, "response", None)
    if "botocore.ClientError" in names:
        return _as_status(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    if "google.GoogleAPICallError" in names:
        return _as_status(error.code)
    if "clickhouse_connect.DatabaseError" in names:
        found = re.match(r"HTTP driver received HTTP status (\d+)", str(error))
        return int(found[1]) if found else None
    for holder in (error,) if response is None else (error, response):
        for name in ("status", "status_code", "http_status"):
            if (value := getattr(holder, name, None)) is not None and (status := _as_status(value)):
                return status
    return None


def _as_status(value: object) -> int | None:
    return int(value) if isinstance(value, int) and 100 <= value <= 599 else None


def _headers(error: BaseException) -> dict[str, str]:
    """Returns the response's headers, with their names in lower case."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        headers = response.get("ResponseMetadata", {}).get("HTTPHeaders")
    else:
        headers = getattr(error, "headers", None) or getattr(response, "headers", None)
    if not headers or not hasattr(headers, "items"):
        return {}
    return {str(name).lower(): str(value) for name, value in headers.items()}


def _stated_wait(error: Any, now: float) -> float:
    asked = getattr(error, "retry_after", None)
    if isinstance(asked, int | float):
        return asked
    if headers := _headers(error):
        for name in _MILLISECOND_HEADERS:
            if name in headers:
                return float(headers[name]) / 1000
        if "retry-after" in headers:
            return _parse_retry_after(headers["retry-after"], now)
    if "google.GoogleAPICallError" in class_names(type(error)):
        return max(map(_google_retry_delay, error.details), default=0.0)
    wrapped = wrapped_error(error)
    return 0.0 if wrapped is None else _stated_wait(wrapped, now)


def _google_retry_delay(detail: Any) -> float:
    """Reads a `RetryInfo`, which is JSON over HTTP and a protobuf message over gRPC. Other details give 0."""
    if isinstance(detail, dict):
        return float(detail.get("retryDelay", "0s").removesuffix("s"))
    return float(detail.retry_delay.ToTimedelta().total_seconds()) if hasattr(detail, "retry_delay") else 0.0


def _parse_retry_after(header: str, now: float) -> float:
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and seldom needed.

    date = parsedate_tz(header)
    return mktime_tz(date) - now if date else float(header)
