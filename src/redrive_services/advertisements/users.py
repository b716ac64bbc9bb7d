"""Asks the User service whether the user may advertise. When in doubt, the answer is no."""

import codecs
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import aiohttp
import msgspec

from redrive import Bulkhead, Guard, GuardError, Unavailable
from redrive_services.advertisements.settings import Settings
from redrive_services.common.replies import read_reply

logger = logging.getLogger("redrive.services")

_USER_ID = 42
_LARGEST_REPLY = 2**20
# The guard's time-out is the only one, so that raising it works. These apply when it is turned off.
_GUARDED = aiohttp.ClientTimeout()
_UNGUARDED = aiohttp.ClientTimeout(connect=2 + 3, sock_connect=3, sock_read=4)

IsPremium = Callable[[], Awaitable[bool]]


class _User(msgspec.Struct, rename="camel"):
    premium_user: bool | None = False


class _BadRequest(Exception):
    """A 4xx response. aiohttp's own error will not do, since it also gives status 400 to a reply that is not HTTP."""


def user_guard() -> Guard:
    """Returns the User service's guard. Its time-out, breaker and sizes come from the Hystrix properties."""
    return Guard("User.getById", concurrency=Bulkhead(name="User"), passthrough=_BadRequest)


@asynccontextmanager
async def open_users(settings: Settings, guard: Guard) -> AsyncIterator[IsPremium]:
    """Opens an HTTP session, and yields the function that asks whether the user is premium."""
    url = f"{settings.user_route}/api/v1.0/users/{_USER_ID}"

    @guard.with_fallback(lambda failure: False)
    async def ask() -> bool:
        limits = _UNGUARDED if guard.snapshot().settings.timeout is None else _GUARDED
        async with session.get(url, proxy=settings.proxy, timeout=limits) as reply:
            if reply.status >= 300:
                raise (_BadRequest if 400 <= reply.status < 500 else Unavailable)(f"it answered {reply.status}")
            body = (await read_reply(reply, _LARGEST_REPLY)).removeprefix(codecs.BOM_UTF8)
        user = msgspec.json.decode(body, type=_User | None, strict=False) if body.strip() else None
        return bool(user and user.premium_user)

    async def is_premium() -> bool:
        try:
            return await ask()
        except _BadRequest as error:
            logger.warning("The User service refused the request (%s), so the user is not taken to be premium.", error)
        except GuardError as failure:
            logger.warning("The fallback is disabled, and %s", failure)
        return False

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=500, limit_per_host=100),
        headers={"Accept": "application/json"},
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield is_premium
