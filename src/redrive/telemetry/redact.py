"""Makes error text safe for a log or a header."""

import re
from collections.abc import Callable, Iterable

from redrive.errors import ConfigError

Redact = Callable[[str], str] | str | re.Pattern[str] | Iterable[str | re.Pattern[str]]

# The match runs to the URL's last "@", since passwords come with unescaped "@" and "/" in them.
_CREDENTIALS = re.compile(r"://(?:[^\s/@:]*:\S{0,1024}|[^\s/]{1,1024})@")
# A "?" inside a word opens a query string, on a URL or a bare path. One that ends a word is a question mark.
_QUERY = re.compile(r"""(?<=[^\s(,=?'"])\?(?!\.(?:\s|$))[^\s'",)](?:[^\s'"]|['"](?=[^\s'",)\]}]))*""")


def scrub(text: str) -> str:
    """Removes URL credentials and query strings."""
    if "@" in text:
        text = _CREDENTIALS.sub("://***@", text)
    return _QUERY.sub("?***", text) if "?" in text else text


def redactor(extra: Redact | None) -> Callable[[str], str]:
    """Returns a function that applies `scrub`, and then the user's function or regular expressions."""
    if extra is None:
        return scrub
    if callable(extra):
        return lambda text: _apply(extra, scrub(text))
    try:
        patterns = [re.compile(item) for item in ([extra] if isinstance(extra, str | re.Pattern) else extra)]
    except (re.error, TypeError) as error:
        raise ConfigError(f"redact= takes a function of the text, or regular expressions: {error}.") from None

    def redact(text: str) -> str:
        text = scrub(text)
        for pattern in patterns:
            text = pattern.sub("***", text)
        return text

    return redact


def _apply(function: Callable[[str], str], text: str) -> str:
    try:
        return str(function(text))
    except Exception as error:
        return f"(withheld: the redact function raised {type(error).__name__})"
