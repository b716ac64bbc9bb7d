"""Sends signed webhooks to many tenants. One whose endpoint is down or slow holds up no other."""

import hmac
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx
import msgspec

from redrive import App, BadMessage, Breaker, Guard, Message


class Tenant(msgspec.Struct):
    url: str
    secret: str


class Webhook(msgspec.Struct):
    tenant: str
    event: dict[str, Any]


TENANTS = msgspec.json.decode(Path(os.environ.get("TENANTS", "tenants.json")).read_bytes(), type=dict[str, Tenant])

# These are each tenant's own limits. One that hangs can fill 4 of the consumer's 256 slots, and no more.
endpoints = Guard("endpoints", timeout=10, concurrency=4, breaker=Breaker(minimum_calls=5, window=60))
# The guard has the time-out, and the consumer's concurrency bounds the connections.
client = httpx.AsyncClient(timeout=None, limits=httpx.Limits(max_connections=None))


@asynccontextmanager
async def lifespan() -> AsyncIterator[None]:
    async with client:
        yield


app = App("sender", lifespan=lifespan)


@app.consumer("webhooks.outgoing", concurrency=256)
async def deliver(webhook: Webhook, message: Message) -> None:
    """An event for one tenant. Those that share a key are sent in order."""
    if webhook.tenant not in TENANTS:
        raise BadMessage("The tenant is unknown.")
    guard = endpoints.per(webhook.tenant, label=webhook.tenant)
    await guard(post)(TENANTS[webhook.tenant], message.id, msgspec.json.encode(webhook.event))


async def post(tenant: Tenant, id: str, body: bytes) -> None:
    # The id is the same in every retry and replay, so the tenant can drop repeats.
    signature = hmac.new(tenant.secret.encode(), f"{id}.".encode() + body, "sha256").hexdigest()
    headers = {"Content-Type": "application/json", "Webhook-Id": id, "Webhook-Signature": signature}
    # The reply's body is never read, so a tenant cannot fill this process's memory with it.
    async with client.stream("POST", tenant.url, content=body, headers=headers) as response:
        response.raise_for_status()
