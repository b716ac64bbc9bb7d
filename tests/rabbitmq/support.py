"""Plain pika as the other party, and an app that records what it is given."""

import asyncio
import time
import uuid
import warnings
from contextlib import asynccontextmanager, contextmanager, suppress

import pika

from redrive import App, DeadLetter, Message, Policy, Rule
from redrive.brokers.choose import build_broker
from redrive.telemetry.health import Health

NO_RETRY = Policy(Rule(Exception, DeadLetter()))


async def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.01)
    return result


class Other:
    """Another client of the same broker. Its `name` is unique to the test."""

    def __init__(self, url):
        self.url = url
        self.name = f"t{uuid.uuid4().hex[:10]}"
        self.apps = []

    @contextmanager
    def channel(self):
        parameters = pika.URLParameters(self.url + ("%2F" if self.url.endswith("/") else ""))
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            connection = pika.BlockingConnection(parameters)
        with connection:
            yield connection.channel()

    def declare(self, queue, **arguments):
        with self.channel() as channel:
            channel.queue_declare(queue, durable=True, arguments={k.replace("_", "-"): v for k, v in arguments.items()})

    def delete(self, queue):
        with self.channel() as channel:
            channel.queue_delete(queue)

    def publish(self, exchange, routing_key, body, **properties):
        with self.channel() as channel:
            channel.confirm_delivery()
            channel.basic_publish(exchange, routing_key, body, pika.BasicProperties(**properties), mandatory=True)

    def count(self, queue):
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).method.message_count

    def exists(self, queue):
        with self.channel() as channel, suppress(pika.exceptions.ChannelClosedByBroker):
            return bool(channel.queue_declare(queue, passive=True))
        return False

    def take(self, queue):
        with self.channel() as channel:
            method, properties, body = channel.basic_get(queue, auto_ack=True)
            return method and (properties, body)

    def app(self, source=None, handler=None, **settings):
        """An app of the group "g". `app.seen` lists its messages; `handler` is then awaited with each."""
        app = App("g", grace=1)
        app.seen = []

        @app.consumer(source or self.name, **settings)
        async def record(message: Message):
            app.seen.append(message)
            if handler:
                await handler(message)

        app.subscription = app.consumers[0].subscription
        self.apps.append(app)
        return app

    @asynccontextmanager
    async def broker(self, state=None, **options):
        broker = build_broker(self.url, options, Health(), state=state)
        try:
            await broker.open()
            yield broker
        finally:
            await broker.close()

    async def letters(self, app):
        async with self.broker() as broker:
            return [letter async for batch in broker.dead_letters(app.subscription) for letter in batch]

    def clean_up(self):
        broker = build_broker(self.url, {}, Health())
        with self.channel() as channel:
            for app in self.apps:
                with suppress(ValueError):
                    for resource in broker.plan([app.subscription]):
                        if resource.kind != "binding":
                            getattr(channel, f"{resource.kind}_delete")(resource.name)


class Listener:
    """It stands in for the engine, in tests that use a feed by hand."""

    def assigned(self, shards, lots):
        pass

    async def revoked(self, shards):
        pass

    async def lost(self, shards, deliveries=()):
        pass


async def hold(other, app, count, *, clean, state=None):
    """Fetches at least `count` messages, settles none and ends. Returns them."""
    async with other.broker(state) as broker:
        feed, held = broker.feed(app.subscription), []
        await feed.start(Listener())
        while len(held) < count:
            held += await feed.fetch(1000, 2**20)
        await feed.close(clean=clean)
    return held


def cut_connection(runtime):
    """Cuts the connection on which the runtime consumes."""
    runtime.broker.transport._connection.require().socket.abort()


async def fail(message):
    raise ValueError("no")


async def hang(message):
    await asyncio.Event().wait()


def bodies(app):
    return [message.body for message in app.seen]


def numbers(app):
    return [int(body) for body in bodies(app)]


async def fill(app, destination, count, *, start=0, keys=10):
    await asyncio.gather(*(app.publish(destination, str(n), key=str(n % keys)) for n in range(start, start + count)))


def texts(runtime):
    """The notes and problems that the runtime announces from now on."""
    found = []
    runtime.listeners.append(lambda event: found.append(getattr(event, "text", "")))
    return found
