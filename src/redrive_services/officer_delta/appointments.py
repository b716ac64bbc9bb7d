"""The client of the company appointments API."""

import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL

from redrive import Unavailable
from redrive_services.officer_delta.calls import Call
from redrive_services.officer_delta.settings import Settings

# The API will never take this delta: it is malformed, or older than the one stored.
REFUSALS = (400, 409)


class Appointments:
    """The client of the company appointments API."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Keeps the HTTP session open for the block."""
        login = base64.b64encode(f"{self._settings.api_key}:".encode()).decode()
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Authorization": f"Basic {login}"},
            timeout=aiohttp.ClientTimeout(total=self._settings.api_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        ) as self._session:
            yield

    async def send(self, call: Call) -> None:
        """Makes a call, and raises for anything but a 2xx. The error holds nothing of the reply except its status."""
        url = URL(self._settings.api_url + call.path, encoded=True)
        try:
            async with self._session.request(
                call.method, url, headers=call.headers, data=call.body, allow_redirects=False
            ) as response:
                async for _ in response.content.iter_any():  # Read to its end, so that the connection is kept.
                    pass
        except (aiohttp.ClientResponseError, aiohttp.ClientPayloadError, aiohttp.ServerDisconnectedError) as error:
            # aiohttp gives an answer that is not HTTP the status 400, which would blame the delta.
            raise Unavailable(f"The API's answer was malformed or cut short: {type(error).__name__}") from None
        if not 200 <= response.status < 300:
            # The headers are left out, since the delay between tries is fixed whatever Retry-After asks.
            raise aiohttp.ClientResponseError(response.request_info, (), status=response.status, message=call.method)
