"""Reads another service's reply."""

import asyncio

import aiohttp

from redrive import Unavailable


async def read_reply(reply: aiohttp.ClientResponse, limit: int) -> bytes:
    """Reads a response's body, and raises `Unavailable` if it is over `limit` bytes."""
    try:
        await reply.content.readexactly(limit + 1)
    except asyncio.IncompleteReadError as short:
        return short.partial
    raise Unavailable(f"The reply from {reply.url.host} is over {limit:,} bytes.")
