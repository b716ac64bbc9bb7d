"""The service as a process of its own, with the platform around it."""

import asyncio
import os
import socket
import subprocess
import sys
import uuid
import warnings
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

import httpx
import msgspec
import pika
from aiohttp import web

from redrive import App, Message, ServiceOptions
from redrive.rabbitmq import Exchange, Queue
from redrive.telemetry.health import Health
from redrive_services.respondent_data.inbound import queue
from redrive_services.respondent_data.settings import read_settings
from redrive_services.respondent_data.stores import open_store
from tests.outbox.fixtures import eventually

SERVICE_ID, SECRET = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"
OUTBOUND = ("response.authentication", "questionnaire.update", "case.address.update", "fulfilment.request")
THEN = "2021-03-21T12:00:00.000Z"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment(**settings):
    """Nothing of the user's own, and no way to reach a host that the test did not start."""
    kept = ("PATH", "HOME", "FIRESTORE_EMULATOR_HOST", "no_grpc_proxy")
    safe = {"NO_GCE_CHECK": "true", "RATELIMITER_ENABLED": "false", "NOTIFY_BASEURL": f"http://127.0.0.1:{free_port()}"}
    return {name: os.environ[name] for name in kept if name in os.environ} | safe | settings


class Process:
    def __init__(self, broker, store, log, **settings):
        self.port, self.log = free_port(), log
        self.env = environment(REDRIVE_BROKER=broker, REDRIVE_STORE=store, SERVER_PORT=str(self.port), **settings)
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, command=(sys.executable, "-m", "redrive", "run", "respondent-data", "--log-level", "debug")):
        with self.log.open("a") as log:
            self._process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)

    async def answers(self, path):
        async def answered():
            assert self._process.poll() is None, self.log.read_text()
            with suppress(httpx.TransportError):
                return (await client.get(path)).status_code == 200

        async with httpx.AsyncClient(base_url=self.url, trust_env=False, verify=False) as client:
            await eventually(answered, 120)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def stop(self):
        self._process.terminate()
        return self.wait()

    def wait(self):
        return self._process.wait(60)


class Stubs:
    """The rate limiter and Notify. Set `replies[path]` to a list of statuses, or "hang"."""

    def __init__(self):
        self.calls, self.replies, self.port = [], {}, free_port()

    async def _answer(self, request):
        self.calls.append((request.path, await request.json(), request.headers.get("Authorization")))
        status = (self.replies.get(request.path) or [200 if request.path == "/json" else 201]).pop(0)
        if status == "hang":
            await asyncio.Event().wait()
        return web.Response(status=status, text="<not JSON>")

    @asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.router.add_post("/{path:.*}", self._answer)
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self.port).start()
        yield self
        await runner.cleanup()

    def descriptors(self):
        """For each call to the limiter, its descriptors as lists of pairs."""
        bodies = [body for path, body, _ in self.calls if path == "/json"]
        assert all(body["domain"] == "respondenthome" for body in bodies)
        return [[[tuple(it.values()) for it in part["entries"]] for part in body["descriptors"]] for body in bodies]


def channel_of(url):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return closing(pika.BlockingConnection(pika.URLParameters(url)))


def clear_rabbitmq(url):
    stems = ("case.rh.case", "case.rh.uac", "platform", "respondent-data-observer")
    groups = ("respondent-data", "platform", "respondent-data-observer")
    ends = ["", ".dlq", *(f".{group}.{end}" for group in groups for end in ("retry", "journal", "error", "invalid"))]
    with channel_of(url) as connection:
        channel = connection.channel()
        for name in (stem + end for stem in stems for end in ends):
            channel.queue_delete(name)


class Rig:
    def __init__(self, broker, process, stubs):
        self.broker, self.process, self.stubs = broker, process, stubs
        self.routes = broker.startswith("amqp")
        self.platform, self.messages = App("platform"), []
        bindings = [Exchange("events", f"event.{key}") for key in OUTBOUND]

        @self.platform.consumer(
            Queue("platform", type="classic", bind=bindings) if self.routes else "events", order="partition"
        )
        async def note(message: Message):
            self.messages.append(message)

    async def publish(self, kind, body, **options):
        destination = Exchange("events", f"event.{kind}.update", **options) if self.routes else f"case.rh.{kind}"
        await self.platform.publish(destination, body, key="one lane")

    async def send(self, kind, record, time=THEN):
        header = {"type": f"{kind.upper()}_UPDATED", "source": "CASE_SERVICE", "channel": "RM", "dateTime": time}
        await self.publish(kind, {"event": header, "payload": {"uac" if kind == "uac" else "collectionCase": record}})

    async def stored_uac(self, uac_hash):
        return (await self.store.uac(uac_hash))[0]

    async def case(self, address=None, **fields):
        """Has the service store a household, and returns it as sent."""
        lines = {"addressLine1": "9 Secret Lane", "townName": "Upton", "postcode": "UP1 1UP", "region": "E"}
        case = {"id": str(uuid.uuid4()), "caseType": "HH", "createdDateTime": THEN, **fields}
        case["address"] = lines | {"uprn": new_uprn()} | (address or {})
        await self.send("case", case)
        await eventually(lambda: self.store.case(case["id"]))
        return case

    async def uac(self, **fields):
        uac = {"uacHash": new_hash(), "active": True, "questionnaireId": "0120000007", "formType": "H", **fields}
        await self.send("uac", uac)
        await eventually(lambda: self.stored_uac(uac["uacHash"]))
        return uac

    async def drain(self):
        """Every message that the service has sent since the last call."""

        async def is_empty():
            return not await self.store.outbox.events(limit=1)

        await eventually(is_empty)
        await self.platform.publish(Exchange("events", f"event.{OUTBOUND[0]}"), "end")
        await eventually(lambda: self.messages and self.messages[-1].body == b"end")
        messages, self.messages[:] = self.messages[:-1], []
        return messages

    async def events(self):
        """The same, as each one's type and the only value in its payload."""
        bodies = [msgspec.json.decode(message.body) for message in await self.drain()]
        return [(body["event"]["type"], *body["payload"].values()) for body in bodies]

    async def dead_letters(self, kind):
        service = App("respondent-data")
        service.consumer(queue(f"case.rh.{kind}", f"event.{kind}.update"))(_ignore)
        broker = service.broker(self.broker, None, Health(), declare=False)
        await broker.open()
        try:
            return [
                letter async for batch in broker.dead_letters(service.consumers[0].subscription) for letter in batch
            ]
        finally:
            await broker.close()


async def _ignore(body: bytes):
    pass


def new_uprn():
    return str(uuid.uuid4().int % 10**12 + 10**12)


def new_hash():
    return "5ec2e7" + uuid.uuid4().hex


def address_form(**fields):
    lines = {"addressLine1": "9 Secret Lane", "townName": "Upton", "postcode": "UP1 1UP", "region": "E"}
    return lines | {"uprn": new_uprn(), "estabType": "Household", "addressType": "HH"} | fields


@asynccontextmanager
async def rigged(broker, store, folder, **settings):
    async with AsyncExitStack() as stack:
        stubs = await stack.enter_async_context(Stubs().serving())
        defaults = {
            "RATELIMITER_ENABLED": "true",
            "RATE_LIMITER_REST_CLIENT_CONFIG_HOST": "127.0.0.1",
            "RATELIMITER_RESTCLIENTCONFIG_PORT": str(stubs.port),
            "NOTIFY_BASEURL": f"http://127.0.0.1:{stubs.port}",
            "NOTIFY_API_KEY": f"name-{SERVICE_ID}-{SECRET}",
            "ENVOY_LIMITER_CIRCUIT_BREAKER_TIMEOUT": "60",
            "WEBFORM_CIRCUIT_BREAKER_TIMEOUT": "60",
            "WEBFORM_EMAILEN": "en@example.com",
            "WEBFORM_EMAILCY": "cy@example.com",
        }
        process = Process(broker, store, folder / "service.log", **defaults | settings)
        rig = Rig(broker, process, stubs)
        if rig.routes:
            stack.callback(clear_rabbitmq, broker)
            clear_rabbitmq(broker)
        process.start()
        stack.callback(process.kill)
        await stack.enter_async_context(rig.platform.running(broker))
        await process.answers("/health/ready")
        place = read_settings({"CHECK_CLOUD_STORAGE_ON_STARTUP": "false"}, ServiceOptions(broker, store)).store
        rig.store = await stack.enter_async_context(open_store(place))
        client = httpx.AsyncClient(base_url=process.url, trust_env=False, verify=False, timeout=120)
        rig.http = await stack.enter_async_context(client)
        yield rig
        assert process.stop() == 0, process.log.read_text()
