"""Lets through only the console's own page, in a browser that was given the token.

The token travels in a header and never in a cookie, so a browser cannot be made to send it for another site.
"""

import re
from typing import Any

import msgspec

from redrive.control.endpoints import Asgi, Reply, has_bearer_token

# Any port, so that a tunnel works.
_LOOPBACK = re.compile(rb"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d{1,5})?", re.IGNORECASE)
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    b"form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = (
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
)


class AccessCheck:
    """ASGI middleware that checks each request's host, origin and token, and adds security headers."""

    def __init__(self, inner: Asgi, token: str) -> None:
        self._inner = inner
        self._token = token

    async def __call__(self, scope: Any, receive: Asgi, send: Asgi) -> None:
        """Refuses one ASGI request, or passes it on."""

        async def send_guarded(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], *_HEADERS]}
            await send(message)

        if scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif refusal := self._refusal(scope):
            await Reply(refusal[0], msgspec.json.encode({"error": refusal[1]})).send(send_guarded)
        else:
            await self._inner(scope, receive, send_guarded)

    def _refusal(self, scope: Any) -> tuple[int, str] | None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"")
        if not _LOOPBACK.fullmatch(host):
            return 403, "The console answers only as localhost or 127.0.0.1. From elsewhere, use a tunnel."
        if scope["method"] == "GET" and re.fullmatch(r"/|/page/[a-z]+\.[a-z]+", scope["path"]):
            return None  # These files hold no data, and a link from a chat or a terminal must open.
        own = b"http://" + host
        if headers.get(b"origin", own) != own or headers.get(b"sec-fetch-site", b"none") not in (
            b"same-origin",
            b"none",
        ):
            return 403, "The console takes no requests from other sites."
        if not has_bearer_token(scope, self._token):
            return 401, "This page needs its token. Open the whole link that `redrive console` printed."
        return None
