"""An Infinispan cache of strings, over REST, in the form that the Java client gives them."""

import asyncio
import io
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from redrive import BadMessage, ConfigError, Unavailable
from redrive_services.missions.settings import Cache

# Under this type the server takes the Java client's bytes as they are, in a cache with no encoding or with this one.
_WRAPPED = "application/x-protostream"
_ENTRY = {"Key-Content-Type": f"{_WRAPPED}; encoding=hex", "Content-Type": _WRAPPED, "Accept": _WRAPPED}
_JSON = {"Content-Type": "application/json", "Accept": "application/json"}
_LAYOUT = b'{"distributed-cache": {"mode": "SYNC", "owners": 2}}'
_CONNECTIONS = 32
_READ_TIMEOUT = 10
# aiohttp's read time-out starts only once the body is sent, so an upload needs a total limit too. A listing has none,
# since its reader sets the pace.
_UPLOAD_TIMEOUT = 60
# These bytes come between two listed entries and nowhere else, since quotation marks in strings are escaped.
_NEXT_ENTRY = b',{"key":'


def _wrap(text: bytes) -> bytes:
    """ProtoStream's wrapped string: a tag, the length as a varint, and the text."""
    head, length = bytearray(b"\x4a"), len(text)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + text


def _unwrap(wrapped: bytes) -> bytes:
    return wrapped[next((index + 1 for index in range(1, len(wrapped)) if wrapped[index] < 0x80), 0) :]


class _Entry(msgspec.Struct):
    value: Any = None

    def text(self) -> bytes:
        """Returns the entry's string. A cache with no encoding lists it in hexadecimal, and others as an object."""
        if isinstance(self.value, str) and self.value.startswith("0x"):
            return _unwrap(bytes.fromhex(self.value[2:]))
        return str(self.value.get("_value") if isinstance(self.value, dict) else self.value).encode()


_read_entries = msgspec.json.Decoder(list[_Entry]).decode


class RestCache:
    """A client of one Infinispan cache, which moves on to the next server when one fails."""

    def __init__(self, cache: Cache, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._urls = deque(f"{server}/rest/v2/caches/{quote(cache.name, safe='')}" for server in cache.servers)
        self._exists, self._creating = False, asyncio.Lock()
        # The server wants each Digest nonce's uses in order, so requests in flight together cannot share one.
        self._logins: asyncio.LifoQueue[dict[str, aiohttp.DigestAuthMiddleware]] = asyncio.LifoQueue()
        for _ in range(_CONNECTIONS):
            secured = self._urls if cache.username else ()
            self._logins.put_nowait(
                {url: aiohttp.DigestAuthMiddleware(cache.username, cache.password) for url in secured}
            )

    async def get(self, key: str) -> bytes | None:
        """Returns the key's value, or `None` if there is none."""
        value = await self._entry("GET", key)
        return None if value is None else _unwrap(value)

    async def put(self, key: str, value: bytes) -> None:
        """Stores a value under the key."""
        await self._entry("PUT", key, _wrap(value))

    async def delete(self, key: str) -> None:
        """Deletes the key's entry, if there is one."""
        await self._entry("DELETE", key)

    async def values(self) -> AsyncGenerator[list[bytes]]:
        """Yields all the values, in pages as they arrive. It holds one of the connections until it is closed."""
        async with self._call("GET", "?action=entries&content-negotiation=true&limit=-1", _JSON) as reply:
            listed = bytearray()
            try:
                async for chunk in reply.content.iter_any():
                    listed += chunk
                    if (end := listed.rfind(_NEXT_ENTRY, -len(chunk) - len(_NEXT_ENTRY))) > 0:
                        whole, listed = listed[:end] + b"]", bytearray(b"[") + listed[end + 1 :]
                        yield [entry.text() for entry in _read_entries(whole)]
                yield [entry.text() for entry in _read_entries(listed)]
            except msgspec.DecodeError:
                raise Unavailable("Infinispan's list of entries is not complete.") from None

    async def clear(self) -> None:
        """Deletes every entry."""
        async with self._call("POST", "?action=clear", _JSON):
            pass

    async def create(self) -> None:
        """Creates the cache if it is absent. Those who come together wait for one attempt at a time."""
        async with self._creating:
            if not self._exists and await self._status_of("HEAD") == 404:
                status = await self._status_of("POST", _LAYOUT)
                # Another instance may have been first.
                if await self._status_of("HEAD") == 404:
                    raise Unavailable(f"Infinispan answered {status} when asked to create the cache.")
            self._exists = True

    async def _status_of(self, method: str, body: bytes | None = None) -> int:
        async with self._send(method, "", _JSON, body) as reply:
            return reply.status

    async def _entry(self, method: str, key: str, value: bytes | None = None) -> bytes | None:
        async with self._call(method, f"/0x{_wrap(key.encode()).hex()}", _ENTRY, value) as reply:
            return await reply.read() if reply.ok else None

    @asynccontextmanager
    async def _call(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Makes a request whose reply is a success, or says that there is no such entry. Any other raises."""
        if not self._exists:
            await self.create()
        async with self._send(method, path, headers, body) as reply:
            status = reply.status
            if status == 413:
                raise BadMessage("The mission is larger than Infinispan's max-content-length.")
            # A missing entry has no body. A missing cache has one, and must not pass for a missing mission.
            if status >= 300 and not (status == 404 and method in ("GET", "DELETE") and not await reply.read()):
                self._exists = status != 404
                raise Unavailable(f"Infinispan answered {status}.")
            yield reply

    @asynccontextmanager
    async def _send(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        logins, base = await self._logins.get(), self._urls[0]
        url, login = URL(base + path, encoded=True), [logins[base]] if logins else []
        limits = aiohttp.ClientTimeout(
            total=_UPLOAD_TIMEOUT if body else None, sock_connect=_READ_TIMEOUT, sock_read=_READ_TIMEOUT
        )
        # As a stream, a large body is sent in pieces and does not hold up the event loop.
        data = None if body is None else io.BytesIO(body)
        try:
            async with self._session.request(
                method, url, headers=headers, data=data, middlewares=login, timeout=limits
            ) as reply:
                if reply.status in (401, 403):
                    raise Unavailable(f"Infinispan answered {reply.status}. Check auth-username and auth-password.")
                if reply.status >= 500:
                    raise Unavailable(f"Infinispan answered {reply.status}.")
                yield reply
        except (aiohttp.ClientError, OSError) as error:
            if self._urls[0] == base:
                self._urls.rotate(-1)
            # The client's text quotes the URL, and so the key.
            raise Unavailable(f"Infinispan at {url.authority} did not answer: {type(error).__name__}") from None
        finally:
            self._logins.put_nowait(logins)


@asynccontextmanager
async def open_cache(cache: Cache) -> AsyncIterator[RestCache]:
    """Opens the cache, and creates it now unless it is set to be lazy."""
    async with aiohttp.ClientSession(skip_auto_headers=["Accept-Encoding"]) as session:
        opened = RestCache(cache, session)
        for others in reversed(range(0 if cache.lazy else len(cache.servers))):
            try:
                await opened.create()
            except Unavailable as error:
                if not others:
                    cause = str(error).rstrip(".")
                    raise ConfigError(f"{cause}. To start without it, set infinispan.cache.create.lazy=true.") from None
        yield opened
