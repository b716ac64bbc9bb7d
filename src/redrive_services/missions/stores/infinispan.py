"""Missions in Infinispan, over REST, in the form that the Java client gives them."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from redrive import BadMessage, ConfigError, Unavailable
from redrive_services.missions.model import Mission, encode, parse_stored
from redrive_services.missions.settings import Cache

# Under this type the server takes the Java client's bytes as they are, in a cache with no encoding or with this one.
_WRAPPED = "application/x-protostream"
_ENTRY = {"Key-Content-Type": f"{_WRAPPED}; encoding=hex", "Content-Type": _WRAPPED, "Accept": _WRAPPED}
_JSON = {"Content-Type": "application/json", "Accept": "application/json"}
_LAYOUT = b'{"distributed-cache": {"mode": "SYNC", "owners": 2}}'
# A mission's key has a colon, and a note's has none.
_NOTE_KEY, _NOTE = "redrive-note-1-{}", b"redrive-note"
_CONNECTIONS = 32


def wrap(text: bytes) -> bytes:
    """ProtoStream's wrapped string: a tag, the length as a varint, and the text."""
    head, length = bytearray(b"\x4a"), len(text)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + text


def unwrap(wrapped: bytes) -> bytes:
    return wrapped[next((index + 1 for index in range(1, len(wrapped)) if wrapped[index] < 0x80), 0) :]


class _Entry(msgspec.Struct):
    value: Any = None

    def text(self) -> bytes:
        """A cache with no encoding lists hexadecimal, and one with an encoding lists objects."""
        if isinstance(self.value, str) and self.value.startswith("0x"):
            return unwrap(bytes.fromhex(self.value[2:]))
        return str(self.value.get("_value") if isinstance(self.value, dict) else self.value).encode()


class InfinispanMissions:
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

    async def get(self, key: str) -> Mission | None:
        value = await self._entry("GET", key)
        return None if value is None else parse_stored(unwrap(value))

    async def put(self, mission: Mission, note: str | None = None) -> None:
        if note:
            await self.add_note(note)
        await self._entry("PUT", mission.key, wrap(encode(mission)))

    async def add_note(self, note: str) -> None:
        await self._entry("PUT", _NOTE_KEY.format(note), wrap(_NOTE))

    async def has_note(self, note: str) -> bool:
        return await self._entry("GET", _NOTE_KEY.format(note)) is not None

    async def drop_note(self, note: str) -> None:
        await self._entry("DELETE", _NOTE_KEY.format(note))

    async def documents(self) -> list[bytes]:
        return [text for text in await self._values() if parse_stored(text)]

    async def active_document(self, responder_id: str) -> bytes | None:
        for text in await self._values():
            if (mission := parse_stored(text)) and mission.responder_id == responder_id and mission.is_active:
                return text
        return None

    async def clear(self) -> None:
        await self._call("POST", "?action=clear", _JSON)

    async def create(self) -> None:
        """Creates the cache if it is absent. Those who come together wait for one attempt at a time."""
        async with self._creating:
            if not self._exists and (await self._send("HEAD", "", _JSON))[0] == 404:
                status, _ = await self._send("POST", "", _JSON, _LAYOUT)
                # Another instance may have been first.
                if (await self._send("HEAD", "", _JSON))[0] == 404:
                    raise Unavailable(f"Infinispan answered {status} when asked to create the cache.")
            self._exists = True

    async def _values(self) -> Iterator[bytes]:
        listing = await self._call("GET", "?action=entries&content-negotiation=true&limit=-1", _JSON)
        try:
            entries = msgspec.json.decode(listing or b"", type=list[_Entry])
        except msgspec.DecodeError:
            raise Unavailable("Infinispan's list of entries is not complete.") from None
        return (text for text in map(_Entry.text, entries) if text != _NOTE)

    async def _entry(self, method: str, key: str, value: bytes | None = None) -> bytes | None:
        return await self._call(method, f"/0x{wrap(key.encode()).hex()}", _ENTRY, value)

    async def _call(self, method: str, path: str, headers: dict[str, str], body: bytes | None = None) -> bytes | None:
        """`None` if there is no such entry."""
        if not self._exists:
            await self.create()
        status, reply = await self._send(method, path, headers, body)
        if status < 300:
            return reply
        # A missing entry has no body. A missing cache has one, and must not pass for a missing mission.
        if status == 404 and not reply and method in ("GET", "DELETE"):
            return None
        if status == 413:
            raise BadMessage("The mission is larger than Infinispan's max-content-length.")
        self._exists = status != 404
        raise Unavailable(f"Infinispan answered {status}.")

    async def _send(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None = None
    ) -> tuple[int, bytes]:
        logins, base = await self._logins.get(), self._urls[0]
        url, login = URL(base + path, encoded=True), [logins[base]] if logins else []
        try:
            async with self._session.request(method, url, headers=headers, data=body, middlewares=login) as reply:
                if reply.status in (401, 403):
                    raise Unavailable(f"Infinispan answered {reply.status}. Check auth-username and auth-password.")
                if reply.status >= 500:
                    raise Unavailable(f"Infinispan answered {reply.status}.")
                return reply.status, await reply.read()
        except (aiohttp.ClientError, OSError) as error:
            if self._urls[0] == base:
                self._urls.rotate(-1)
            # The client's text quotes the URL, and so the key.
            raise Unavailable(f"Infinispan at {url.authority} did not answer: {type(error).__name__}") from None
        finally:
            self._logins.put_nowait(logins)


@asynccontextmanager
async def open_infinispan(cache: Cache) -> AsyncIterator[InfinispanMissions]:
    limits = aiohttp.ClientTimeout(total=60, sock_connect=10, sock_read=10)
    async with aiohttp.ClientSession(timeout=limits, skip_auto_headers=["Accept-Encoding"]) as session:
        store = InfinispanMissions(cache, session)
        for others in reversed(range(0 if cache.lazy else len(cache.servers))):
            try:
                await store.create()
            except Unavailable as error:
                if not others:
                    cause = str(error).rstrip(".")
                    raise ConfigError(f"{cause}. To start without it, set infinispan.cache.create.lazy=true.") from None
        yield store
