"""Finds a Spring or Quarkus property in the environment, however its name is punctuated."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping

from redrive import ConfigError

SWITCHES = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(("false", "off", "no", "0"), False)
_UNITS = {"ms": 0.001, "": 0.001, "s": 1, "m": 60, "h": 3600}


def letters(name: str) -> str:
    """Returns a property's name in capitals and without punctuation, which is how names are compared."""
    return re.sub("[-_.]", "", name).upper()


def system_properties(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the `-Dname=value` options that a JVM would get from the environment."""
    properties: dict[str, str] = {}
    for variable in ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_OPTIONS", "JAVA_OPTS"):
        try:
            words = shlex.split(environment.get(variable, ""))
        except ValueError as error:
            raise ConfigError(f"Cannot read {variable}: {error}.") from None
        properties |= dict(word[2:].partition("=")[::2] for word in words if word.startswith("-D"))
    return properties


def with_system_properties(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment with its `-D` options, which beat a variable of the same name as they do in Java."""
    options = system_properties(environment)
    beaten = set(map(letters, options))
    return {name: value for name, value in environment.items() if letters(name) not in beaten} | options


class Properties:
    """Settings that are read by name, with a `ConfigError` for a bad value.

    An empty value counts as unset, except to `text`. With `exact`, a name has only its own spelling.
    """

    def __init__(self, environment: Mapping[str, str], *, exact: bool = False) -> None:
        self._key: Callable[[str], str] = str if exact else letters
        self._values: dict[str, dict[str, str]] = defaultdict(dict)
        self._read: set[str] = set()
        for name, value in environment.items():
            self._values[self._key(name)][name] = value

    def given_under(self, prefix: str) -> list[str]:
        """Returns the names of the given settings that start with this prefix."""
        return [name for key, names in self._values.items() if key.startswith(self._key(prefix)) for name in names]

    def unread(self) -> dict[str, str]:
        """Returns the settings that have a value, and for which nobody has asked."""
        left = (names for key, names in self._values.items() if key not in self._read)
        return {name: value for names in left for name, value in names.items() if value.strip()}

    def text(self, name: str, default: str = "") -> str:
        """Returns a setting as text, without spaces at its ends."""
        self._read.add(self._key(name))
        found = self._values.get(self._key(name), {})
        if len(set(found.values())) > 1:
            raise ConfigError(f"{' and '.join(found)} are the same setting, with different values. Keep one.")
        return next(iter(found.values())).strip() if found else default

    def number(self, name: str, default: float, least: float, most: float = 1e9) -> float:
        """Returns a setting that must be a number from `least` to `most`."""
        text = self.text(name)
        try:
            value = float(text or default)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise self._fault(name, f"a number from {least:g} to {most:,.0f}")
        return value

    def whole(self, name: str, default: int, least: int, most: int = 10**9) -> int:
        """Returns a setting that must be a whole number from `least` to `most`."""
        if (value := self.number(name, default, least, most)) % 1:
            raise self._fault(name, "a whole number")
        return int(value)

    def switch(self, name: str, default: bool) -> bool:
        """Returns a setting that must be true or false."""
        return SWITCHES[self.choice(name, str(default).lower(), *SWITCHES)]

    def choice(self, name: str, default: str, *others: str) -> str:
        """Returns a setting that must be `default` or one of `others`, in lower case."""
        value = self.text(name).lower() or default
        if value not in (default, *others):
            raise self._fault(name, f"one of {', '.join(dict.fromkeys((default, *others)))}")
        return value

    def duration(self, name: str, default: str) -> float:
        """Returns a duration such as 30s or 500ms, in seconds."""
        if not (found := re.fullmatch(r"([0-9]{1,9})(ms|s|m|h|)", self.text(name).lower() or default)):
            raise self._fault(name, "a duration such as 30s or 500ms")
        return int(found[1]) * _UNITS[found[2]]

    def _fault(self, name: str, expected: str) -> ConfigError:
        variable, value = next(iter(self._values[self._key(name)].items()))
        return ConfigError(f"{variable} must be {expected}; got {value!r}.")
