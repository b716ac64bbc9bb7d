"""Writes rabbitmq-format-1.json. Run it with the Python of a checkout of the release 16a1294, and RABBITMQ_URL set.

The capture has every message of the app `billing`, by queue, and what `dlq list` said of them:

- of `orders`, 1 and 2 are dead letters, "x" is invalid, and another client has put two alike in the error queue;
- 3 was a dead letter and was discarded, and 4 was one and has been replayed, but not yet handled;
- 5 waits in a delay queue after one try;
- the one message in `crashes` was unfinished at two unclean ends;
- of the stream `events`, 0 to 9 are handled, except for 3.
"""

import asyncio
import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pika

from redrive import App, DeadLetter, Policy, RetryLater, Rule
from redrive.brokers.records import Record
from redrive.rabbitmq import Queue
from redrive.telemetry.health import Health

URL = os.environ["RABBITMQ_URL"]
app = App("billing", grace=0.1, redact=lambda text: re.sub(r'File "[^"]*/', 'File "', text))
stream_app, crash_app = App("billing", grace=0.1), App("billing")
seen = []


@app.consumer("orders", policy=Policy(Rule(ValueError, DeadLetter()), Rule(KeyError, RetryLater(1, 600), DeadLetter())))
async def handle(number: int):
    raise (KeyError if number == 5 else ValueError)(f"order {number} failed")


@stream_app.consumer(Queue("events", type="stream"))
async def follow(number: int):
    seen.append(number)
    if number == 3:
        await asyncio.Event().wait()


@crash_app.consumer("crashes")
async def never_run(number: int): ...


class Listener:
    def assigned(self, shards): ...


async def consume(channel):
    async with app.running(URL) as runtime:
        for value in [1, 2, 3, 4, 5, "x"]:
            await app.publish("orders", value, key=str(value), headers=[("tenant", "a"), ("empty", None)])
        while channel.queue_declare("orders.billing.error", passive=True).method.message_count < 4 or runtime.held():
            await asyncio.sleep(0.1)
    async with stream_app.running(URL):
        for number in range(10):
            await stream_app.publish(Queue("events"), number, key=str(number))
        while len(seen) < 10:
            await asyncio.sleep(0.1)


async def end_uncleanly(*, publish):
    broker, subscription = crash_app.broker(URL, {}, Health()), crash_app.consumers[0].subscription
    await broker.open()
    await broker.apply([subscription])
    if publish:
        await broker.publish("crashes", Record(b"7", b"key", [("tenant", b"a")]))
    feed = await broker.subscribe(subscription, Listener())
    await feed.fetch(1, 1000)
    await feed.close(clean=False)
    await broker.close()


def dlq(verb, *arguments):
    command = [sys.executable, "-m", "redrive", "dlq", verb, "write_rabbitmq_capture:app", "--broker", URL, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parent, check=True, stdout=subprocess.PIPE, text=True).stdout


def messages_in(connection, queue):
    """Each as its encoded properties and its body, in Base64."""
    found, channel = [], connection.channel()
    channel.basic_qos(prefetch_count=1000)
    arguments = {"x-stream-offset": "first"} if queue.settings["x-queue-type"] == "stream" else {}
    for method, properties, body in channel.consume(queue.name, arguments=arguments, inactivity_timeout=0.3):
        if method is None:
            break
        for name in ("x-delivery-count", "x-stream-offset"):
            (properties.headers or {}).pop(name, None)
        found.append([base64.b64encode(part).decode() for part in (b"".join(properties.encode()), body)])
    return found


def main(connection):
    channel = connection.channel()
    channel.confirm_delivery()
    asyncio.run(consume(channel))
    asyncio.run(end_uncleanly(publish=True))
    asyncio.run(end_uncleanly(publish=False))
    for _ in range(2):
        foreign = pika.BasicProperties(headers={"x-exception-stacktrace": "org.example.Failed: no"})
        channel.basic_publish("", "orders.billing.error", b"6", foreign)
    dlq("discard", "--key", "3", "--yes", "--by", "operator")
    dlq("replay", "--key", "4", "--yes", "--by", "operator")
    letters = [json.loads(line) for line in dlq("list", "--json").splitlines()]
    subscriptions = [each.consumers[0].subscription for each in (app, stream_app, crash_app)]
    plan = app.broker(URL, {}, Health()).plan(subscriptions)
    queues = {it.name: found for it in plan if it.kind == "queue" and (found := messages_in(connection, it))}
    for resource in plan:
        if resource.kind != "binding":
            getattr(channel, f"{resource.kind}_delete")(resource.name)
    capture = json.dumps({"letters": letters, "queues": queues}, indent=1)
    Path(__file__).with_name("rabbitmq-format-1.json").write_text(capture + "\n")


if __name__ == "__main__":
    with pika.BlockingConnection(pika.URLParameters(URL)) as opened:
        main(opened)
