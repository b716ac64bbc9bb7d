"""`redrive officer-delta ...`: stand-ins for the producer and the API, to try the service with."""

import asyncio
import json
import os
import sys
import uuid
from pathlib import Path
from typing import Annotated

import cyclopts
from aiohttp import web
from cyclopts import Parameter
from cyclopts.validators import Number

from redrive import ConfigError
from redrive_services.common.sending import sender
from redrive_services.officer_delta.delta import CODEC, Envelope
from redrive_services.officer_delta.settings import read_settings

commands = cyclopts.App(name="officer-delta", help="Stand-ins for the officer-delta service's producer and API.")


@commands.command
def send(*files: Path, delete: bool = False, broker: str | None = None) -> None:
    """Publish each JSON file as one delta, and print its request id.

    Args:
        files: Deltas, in UTF-8.
        delete: They are deletions.
        broker: The broker's URL. By default REDRIVE_BROKER, else the service's own.
    """
    if not files:
        raise ConfigError("Name a delta's JSON file.")
    settings = read_settings(os.environ)
    deltas = [Envelope(data=_read(file), context_id=str(uuid.uuid4()), is_delete=delete) for file in files]

    async def publish() -> None:
        url = broker or os.environ.get("REDRIVE_BROKER") or settings.broker
        async with sender(settings.group, url) as app:
            for delta in deltas:
                await app.publish(settings.topic, delta, codec=CODEC)
                print(delta.context_id, flush=True)

    asyncio.run(publish())


@commands.command
def stub_api(
    *,
    port: Annotated[int, Parameter(validator=Number(gte=1, lte=65535))] = 4001,
    status: Annotated[int, Parameter(validator=Number(gte=200, lte=599))] = 200,
) -> None:
    """Play the appointments API on 127.0.0.1, and print each call as a JSON line.

    Args:
        port: Where to listen.
        status: The answer to every call.
    """

    async def answer(request: web.Request) -> web.Response:
        body = await request.json() if request.can_read_body else None
        print(json.dumps({"method": request.method, "path": request.path, "body": body}), flush=True)
        return web.Response(status=status)

    api = web.Application()
    api.router.add_route("*", "/company/{company}/appointments/{appointment}/full_record", answer)
    try:
        web.run_app(api, host="127.0.0.1", port=port, print=lambda text: print(text, file=sys.stderr))
    except OSError as error:
        raise ConfigError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8. Save it as that.") from None
