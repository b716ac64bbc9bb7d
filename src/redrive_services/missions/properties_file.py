"""`config/application.properties` as Quarkus reads it, with the environment over it."""

import re
from collections.abc import Mapping
from pathlib import Path

import javaproperties

from redrive import ConfigError
from redrive_services.common.properties import Properties, letters, with_system_properties

FILE = Path("config", "application.properties")
# `${name}` or `${name:default}`, whose default may hold references too.
_REFERENCE = re.compile(r"\$\{([^}:]+)(?::((?:\$\{[^}]*\}|[^}])*))?\}")


def read_properties(environment: Mapping[str, str]) -> Properties:
    """Reads the properties file, if there is one, under the active profile and the environment."""
    try:
        written = javaproperties.loads(FILE.read_text("utf-8-sig")) if FILE.exists() else {}
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot read {FILE} ({type(error).__name__}). It must be Java properties in UTF-8."
        ) from None
    environment = with_system_properties(environment)
    profile = Properties(environment).text("quarkus.profile") or "prod"
    return _Expanding(_in_profile(written, f"%{profile}."), _in_profile(environment, f"_{profile.upper()}_"))


def _in_profile(values: Mapping[str, str], prefix: str) -> dict[str, str]:
    """Returns the values, with those under the profile's prefix in place of the plain ones."""
    return {**values, **{name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}}


class _Expanding(Properties):
    """Properties whose references are followed only when read, so that an unused one cannot stop start-up."""

    def __init__(self, written: Mapping[str, str], environment: Mapping[str, str]) -> None:
        self._environment, self._overridden = Properties(environment), set(map(letters, environment))
        self._written = {name: value for name, value in written.items() if letters(name) not in self._overridden}
        super().__init__({**self._written, **environment})

    def text(self, name: str, default: str = "") -> str:
        value = super().text(name, default)
        return value if letters(name) in self._overridden else self._expand(value, (name,))

    def _expand(self, value: str, trail: tuple[str, ...]) -> str:
        def substitute(found: re.Match[str]) -> str:
            name, default = found.groups()
            if text := self._environment.text(name):
                return text
            # The name must match exactly, since `a.b=${A_B:default}` means the variable and not the setting itself.
            if text := self._written.get(name, "").strip():
                if name in trail:
                    raise ConfigError(f"{name} in {FILE} refers to itself.")
                return self._expand(text, (*trail, name))
            if default is None:
                raise ConfigError(f"{trail[-1]} in {FILE} refers to {name}, which is not set.")
            return self._expand(default, trail)

        return _REFERENCE.sub(substitute, value)
