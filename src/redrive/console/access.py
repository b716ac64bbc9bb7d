"""Decides who may use the console, and who may change things with it.

By default that is whoever has the token, on loopback. The token travels in a header and never in a cookie, so a
browser cannot be made to send it for another site. For a team, a proxy signs people in and names them in a header.
"""

import ipaddress
import re
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from redrive.control.endpoints import Asgi, Reply, has_bearer_token
from redrive.errors import ConfigError

# Any port, so that a tunnel works.
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d{1,5})?")
_PUBLIC_URL = re.compile(r"https?://(?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,5})?(?:/[\w~-][\w.~-]*)*/?", re.ASCII | re.I)
_LONGEST_NAME = 200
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


class User(NamedTuple):
    """Whoever made a request. The audit trail gets the name."""

    name: str
    read_only: bool


class Refused(Exception):
    """A request that is not let through, with its HTTP status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class TokenSignIn:
    """Takes whoever has the token, on loopback, for the user who started the console."""

    prefix = ""

    def __init__(self, user: User) -> None:
        self.token = secrets.token_urlsafe(24)
        self._user = user

    def origin(self, scope: Any) -> str:
        """Returns the origin of the console's own page, or refuses a request that came by another way."""
        if not _LOOPBACK.fullmatch(host := _header(scope, "host").lower()):
            raise Refused(403, "The console answers only as localhost or 127.0.0.1. From elsewhere, use a tunnel.")
        return f"http://{host}"

    def user(self, scope: Any) -> User:
        """Returns who made the request, or refuses it."""
        if not has_bearer_token(scope, self.token):
            raise Refused(401, "Open the whole link that `redrive console` printed. Its token is new at each start.")
        return self._user


class ProxySignIn:
    """Takes the user's name from a header, in requests from a trusted proxy. Only operators may change things."""

    def __init__(
        self,
        public_url: str,
        proxies: Sequence[str],
        user_header: str,
        groups_header: str | None,
        operators: Sequence[str],
        operator_groups: Sequence[str],
    ) -> None:
        if not _PUBLIC_URL.fullmatch(public_url):
            raise ConfigError(f"--public-url must be like https://ops.example.com/redrive; got {public_url!r}.")
        for header in (user_header, groups_header):
            if header is not None and not re.fullmatch(r"[\w-]+", header, re.ASCII):
                raise ConfigError(f"{header!r} is not a header's name. Give one such as X-Forwarded-User.")
        if operator_groups and not groups_header:
            raise ConfigError("--operator-group needs --groups-header, in which the proxy lists the user's groups.")
        try:
            self._proxies = [ipaddress.ip_network(proxy, strict=False) for proxy in proxies]
        except ValueError as error:
            raise ConfigError(f"--trusted-proxy takes an address or a network such as 10.0.3.0/24: {error}.") from None
        if any(network.prefixlen == 0 for network in self._proxies):
            raise ConfigError("--trusted-proxy covers every address, so anyone could claim any name. Narrow it.")
        url = urlsplit(public_url)
        # A browser leaves the scheme's own port out of an origin.
        self._host = url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")
        self._origin = f"{url.scheme}://{self._host}"
        self.prefix = url.path.rstrip("/")
        self.url = f"{self._origin}{self.prefix}/"
        self._user_header, self._groups_header = user_header, groups_header
        self._operators, self._operator_groups = set(operators), set(filter(None, operator_groups))

    def origin(self, scope: Any) -> str:
        """As `TokenSignIn.origin`."""
        peer = ipaddress.ip_address(scope["client"][0])
        if not any(peer in network for network in self._proxies):
            raise Refused(403, f"The console answers only its proxy, and {peer} is not a `--trusted-proxy`.")
        if _without_port(_header(scope, "host").lower()) != _without_port(self._host):
            raise Refused(403, f"The console answers only as {self._host}. Have the proxy pass the Host header on.")
        return self._origin

    def user(self, scope: Any) -> User:
        """As `TokenSignIn.user`."""
        name = _header(scope, self._user_header)
        if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            raise Refused(401, f"The proxy did not name one user in `{self._user_header}`. Reload to sign in.")
        groups = _header(scope, self._groups_header).split(",") if self._groups_header else []
        may_change = self._operators & {name, "*"} or self._operator_groups & {group.strip() for group in groups}
        return User(name, read_only=not may_change)


SignIn = TokenSignIn | ProxySignIn


class AccessCheck:
    """ASGI middleware that checks each request's host, origin, user and role, and adds security headers."""

    def __init__(self, inner: Asgi, sign_in: SignIn) -> None:
        self._inner = inner
        self._sign_in = sign_in

    async def __call__(self, scope: Any, receive: Asgi, send: Asgi) -> None:
        """Refuses one ASGI request, or passes it on with its `user`."""
        prefix, headers = self._sign_in.prefix, list(_HEADERS)

        async def send_guarded(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], *headers]}
            await send(message)

        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return None
        if scope["path"] == prefix:
            # The page's links are relative, so its address must end with a slash.
            headers.append((b"location", f"{prefix}/".encode()))
            return await Reply(308, b"").send(send_guarded)
        # Some proxies strip the prefix, and some pass it on.
        if scope["path"].startswith(f"{prefix}/"):
            path = scope["path"].removeprefix(prefix)
            scope = {**scope, "path": path, "raw_path": path.encode()}
        try:
            user = self._admit(scope)
        except Refused as refusal:
            return await Reply(refusal.status, msgspec.json.encode({"error": str(refusal)})).send(send_guarded)
        await self._inner({**scope, "user": user}, receive, send_guarded)
        return None

    def _admit(self, scope: Any) -> User | None:
        own = self._sign_in.origin(scope)
        if scope["method"] == "GET" and re.fullmatch(r"/|/page/[a-z]+\.[a-z]+", scope["path"]):
            return None  # These files hold no data, and a link from a chat or a terminal must open.
        origin, site = _header(scope, "origin"), _header(scope, "sec-fetch-site")
        if origin not in ("", own) or site not in ("", "same-origin", "none"):
            raise Refused(403, "The console takes no requests from other sites.")
        user = self._sign_in.user(scope)
        # What a reader may do is listed, so that a new route is closed to readers until it is added here.
        if user.read_only and scope["method"] != "GET" and scope["path"] != "/api/scans":
            raise Refused(403, f"{user.name} may look, but not change anything. Nothing was changed.")
        return user


def _header(scope: Any, name: str) -> str:
    """Returns a header's value. One that comes twice is refused, since the client may have made the first up."""
    values: list[bytes] = [value for key, value in scope["headers"] if key == name.lower().encode()]
    if len(values) > 1:
        raise Refused(400, f"The request has more than one `{name}` header.")
    return values[0].decode(errors="backslashreplace").strip() if values else ""


def _without_port(host: str) -> str:
    return re.sub(r":\d+$", "", host)
