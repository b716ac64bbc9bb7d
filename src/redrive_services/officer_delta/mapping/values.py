"""Ids, dates and flags, read as the original reads them. An error names the key, never its value."""

import base64
import calendar
import hashlib
import re
from typing import TypeVar

from redrive import BadMessage
from redrive_services.officer_delta.mapping.tables import TRUTH

T = TypeVar("T")

_SALT = "ks734s_sdgOc4£b2"
_DATE = r"(?!0000)(\d{4})(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]|24(?=0000))([0-5]\d)([0-5]\d)"
_FORMATS = {
    "yyyyMMdd": re.compile(rf"{_DATE}\Z", re.ASCII),
    "yyyyMMddHHmmss": re.compile(_DATE + _TIME, re.ASCII),
    "yyyyMMddHHmmssSSS": re.compile(rf"{_DATE}(?!240000(?!000)){_TIME}(\d{{3}})", re.ASCII),
}


def required(value: T | None, key: str) -> T:
    """Returns a value that must be present, or raises `BadMessage`."""
    if value is None:
        raise BadMessage(f"{key} is absent")
    return value


def hashed(value: str | None) -> str:
    """Returns the API's hash of an id. The hash of an absent value means "no previous officer"."""
    digest = hashlib.sha1(f"{'null' if value is None else value}{_SALT}".encode(), usedforsecurity=False).digest()
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def date(value: str | None, key: str) -> list[int] | None:
    """Reads yyyyMMdd as [year, month, day]."""
    return None if value is None else _numbers(value, key, "yyyyMMdd")


def day(value: str | None, key: str) -> list[int]:
    """Reads yyyyMMddHHmmss as [year, month, day]. The hour 24 belongs to the next day."""
    year, month, day, hour, *_ = _numbers(value, key, "yyyyMMddHHmmss")
    if hour < 24:
        return [year, month, day]
    if day < _days_in(year, month):
        return [year, month, day + 1]
    return [year + month // 12, month % 12 + 1, 1]


def instant(value: str | None, key: str) -> float:
    """Reads yyyyMMddHHmmssSSS, in UTC, as epoch seconds."""
    *time, milliseconds = _numbers(value, key, "yyyyMMddHHmmssSSS")
    return (calendar.timegm(tuple(time)) * 1000 + milliseconds) / 1000


def is_yes(value: str | None) -> bool:
    """Whether a flag is Y, in either case."""
    return value in ("Y", "y")


def truth(value: str | None) -> bool | None:
    """Reads a word such as "yes" or "off" as a boolean, and any other as `None`."""
    return None if value is None else TRUTH.get(value.lower())


def _numbers(value: str | None, key: str, form: str) -> list[int]:
    if not (found := _FORMATS[form].match(required(value, key))):
        raise BadMessage(f"{key} is not a valid {form}")
    year, month, day, *time = map(int, found.groups())
    # Java's lenient reading: a day that the month lacks is its last.
    return [year, month, day if day <= 28 else min(day, _days_in(year, month)), *time]


def _days_in(year: int, month: int) -> int:
    return calendar.monthrange(year, month)[1]
