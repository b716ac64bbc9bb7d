"""The parameters that several commands share."""

import os
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

from cyclopts import Parameter

from redrive.errors import ConfigError

_OPTION_VARIABLE = "REDRIVE_OPTION"
_AGO = re.compile(r"(\d{1,9}(?:\.\d+)?) *(s|m|min|h|d)")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}

TargetName = Annotated[str, Parameter(help="module:app, path/to/file.py:app or a bundled service's name.")]
BrokerUrl = Annotated[
    str | None,
    Parameter(
        env_var="REDRIVE_BROKER",
        metavar="URL",
        help="sqlite:///PATH, postgresql://HOST/DATABASE, kafka://HOST:PORT or amqp://HOST:PORT.",
    ),
]
StateUrl = Annotated[
    str | None,
    Parameter(
        env_var="REDRIVE_STATE",
        metavar="URL",
        help="A PostgreSQL database for redrive's records, in place of the broker.",
    ),
]
Options = Annotated[
    list[str] | None,
    Parameter(
        metavar="KEY=VALUE",
        json_list=False,
        help=f"An option for the broker's client; repeat for more. Put secrets in {_OPTION_VARIABLE}_* variables.",
    ),
]
AsJson = Annotated[bool, Parameter(name="--json", help="Write one JSON object a line.")]
Yes = Annotated[bool, Parameter(name=["--yes", "-y"], help="Do not ask first.")]
By = Annotated[str | None, Parameter(metavar="NAME", help="Your name in the audit trail, in place of USER@HOST.")]


def client_options(given: Sequence[str] | None) -> dict[str, str]:
    """Returns the broker client's options, from the environment and `--option`.

    Each variable holds a whole KEY=VALUE, since keys have dots and cases that a variable's name cannot.
    """
    variables = sorted(name for name in os.environ if f"{name}_".startswith(f"{_OPTION_VARIABLE}_"))
    pairs = [(name, os.environ[name]) for name in variables if os.environ[name]]
    options = {}
    for origin, pair in [*pairs, *(("--option", pair) for pair in given or ())]:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            # What was given may be a secret, so it is not repeated.
            raise ConfigError(f"{origin} must be KEY=VALUE, as in security.protocol=SSL.")
        options[key.strip()] = value
    return options


def epoch_time(option: str, text: str) -> float:
    """Parses an age, a time or "now". A time with no zone is in UTC."""
    word = text.strip().lower()
    if word == "now":
        return time.time()
    if ago := _AGO.fullmatch(word):
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    try:
        moment = datetime.fromisoformat(word.upper())
    except ValueError:
        raise ConfigError(
            f"{option} takes an age such as 30m, 2h or 7d, or a time such as 2026-03-01T09:00; got {text!r}."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def http_address(text: str) -> tuple[str, int]:
    """Parses `[HOST:]PORT` into a host and a port."""
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535) or "/" in host:
        raise ConfigError(f"--http takes [HOST:]PORT, such as 8080 or 0.0.0.0:8080; got {text!r}.")
    return host.strip("[]") or "127.0.0.1", int(port)
