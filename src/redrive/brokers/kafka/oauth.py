"""Wraps the user's `oauth_cb`, whose exceptions the client would otherwise hide."""

from collections.abc import Callable
from typing import Any


class TokenCallback:
    """The user's `oauth_cb`. Each client calls it on a thread of its own, before its last token expires."""

    def __init__(self, fetch: Callable[[str], Any]) -> None:
        self._fetch = fetch
        # What the latest call raised, or empty if it returned.
        self.failure = ""

    def __call__(self, config: str) -> Any:
        """Returns the token and its expiry time, and notes any failure."""
        try:
            token = self._fetch(config)
        except Exception as error:
            self.failure = f"oauth_cb raised {type(error).__name__}: {error}"
            raise
        self.failure = ""
        return token
