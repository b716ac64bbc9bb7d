"""Checks for the numbers and names that users give us, and their wording in messages."""

import math
from datetime import timedelta

from redrive.errors import ConfigError

Duration = float | timedelta


def seconds(value: Duration, name: str) -> float:
    """Returns a duration in seconds, or raises `ConfigError` for the setting called `name`."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < math.inf:
        raise ConfigError(f"{name} must be a number of seconds or a timedelta, zero or more; got {value!r}.")
    return float(number)


def optional_seconds(value: Duration | None, name: str) -> float | None:
    """Does what `seconds` does, but lets `None` through."""
    return None if value is None else seconds(value, name)


def whole_number(value: int, name: str, *, least: int) -> int:
    """Returns an integer of at least `least`, or raises `ConfigError` for the setting called `name`."""
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ConfigError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    return value


def checked_name(name: object, what: str) -> str:
    """Returns a name that is printable text with no spaces at its ends, or raises `ConfigError`."""
    if not isinstance(name, str) or not name or name != name.strip() or not name.isprintable():
        raise ConfigError(f"{what} must be text, with no control codes or spaces at its ends; got {name!r}.")
    return name


def refuse_newer(version: int, known: int, what: str) -> None:
    """Raises `ConfigError` if a stored format's version is newer than this redrive can read."""
    if version > known:
        raise ConfigError(f"{what} has format {version}, and this redrive reads up to {known}. Upgrade redrive.")


def spell_duration(duration: float) -> str:
    """Writes a duration for people: 0.144 is "144 ms", 2.5 is "2.5 s" and 785 is "13 min 5 s"."""
    if round(duration, 3) < 1:
        return f"{duration * 1000:.3g} ms"
    if round(duration, 2) < 60:
        return f"{round(duration, 2):g} s"
    minutes, rest = divmod(round(duration), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = ((days, "d"), (hours, "h"), (minutes, "min"), (rest, "s"))
    return " ".join([f"{count} {unit}" for count, unit in parts if count][:2])


def spell_tries(count: int) -> str:
    """Writes a count of tries for people, as "1 try" or "3 tries"."""
    return "1 try" if count == 1 else f"{count} tries"


def spell_age(seconds: float) -> str:
    """Returns how long something has waited, in whole seconds and never as less than one."""
    return spell_duration(max(round(seconds), 1))


def spell_error(error_type: str, message: str) -> str:
    """Writes an error for people, as "KeyError: 'id'". An error with no message is only its type."""
    return f"{error_type}: {message}".removesuffix(": ")
