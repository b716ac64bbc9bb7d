"""Deltas of our own, and a loopback stand-in for the appointments API."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from redrive_services.officer_delta.calls import calls_for
from redrive_services.officer_delta.delta import Envelope

DELTA_AT = "20240229235958123987"
OFFICER = {
    "company_number": "SC123456",
    "internal_id": "77",
    "officer_id": "3001237435",
    "status": "0",
    "kind": "DIR",
    "corporate_ind": "N",
    "appointment_date": "20200102",
    "changed_at": "20240228101112",
    "surname": "Confidential",
}
DELETION = {"company_number": "SC123456", "internal_id": "3001237435", "officer_id": "9", "delta_at": DELTA_AT}


def upsert(*others, delta_at=DELTA_AT, **changes):
    return {"officers": [OFFICER | changes, *others], "delta_at": delta_at}


def envelope(delta, context_id="request-1", delete=False):
    return Envelope(
        data=delta if isinstance(delta, str) else json.dumps(delta), context_id=context_id, is_delete=delete
    )


def avro(delta, context_id="request-1", delete=False):
    """Written by hand, so that the codec is not its own witness."""

    def text(value):
        zigzag, length = len(value.encode()) * 2, b""
        while zigzag > 0x7F:
            length, zigzag = length + bytes([zigzag & 0x7F | 0x80]), zigzag >> 7
        return length + bytes([zigzag]) + value.encode()

    return text(envelope(delta).data) + b"\x00" + text(context_id) + bytes([delete])


def calls(delta, **settings):
    return list(calls_for(envelope(delta, **settings), {}))


def put(**changes):
    [call] = calls(upsert(**changes))
    return json.loads(call.body)


def data(**changes):
    return put(**changes)["external_data"]["data"]


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes
    at: float


class Api:
    """A request id such as "503:any" chooses the answer. Any other gets `status`."""

    def __init__(self):
        self.seen, self.status = [], 200

    def of(self, request_id):
        return [seen for seen in self.seen if seen.headers["X-Request-Id"] == request_id]

    async def answer(self, request):
        self.seen.append(Seen(request.method, request.raw_path, request.headers, await request.read(), time.time()))
        wanted = request.headers["X-Request-Id"].partition(":")[0]
        if wanted == "hang":
            await asyncio.Event().wait()
        if wanted in ("garbage", "drop"):
            request.transport.write(b"Confidential nonsense\r\n\r\n" if wanted == "garbage" else b"")
            request.transport.close()
        status = int(wanted) if wanted.isdigit() else self.status
        headers = {"Retry-After": "3600", "Location": "/elsewhere"}
        return web.Response(status=status, reason="Confidential", text="Confidential", headers=headers)


@asynccontextmanager
async def api_running():
    api = Api()
    runner = web.ServerRunner(web.Server(api.answer, handler_cancellation=True, access_log=None), shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    api.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield api
    finally:
        await runner.cleanup()
