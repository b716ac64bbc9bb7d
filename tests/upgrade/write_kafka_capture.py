"""Writes kafka-format-1.json. Run it with the Python of a checkout of the release 16a1294, with KAFKA_URL set.

An app consumes the numbers in one partition, in a group named after its source. In the capture:

- 0 was handled, 1 and 2 are dead letters, and "x" is invalid;
- 3 was a dead letter and was discarded, and 4 was one and has been replayed, but not yet handled;
- 5 waits in a retry topic after one try, and is due;
- 6 has failed twice in place, and 7 waits behind it with the same key, though the later "x" is finished;
- 8 has never been fetched.
"""

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

from confluent_kafka import Consumer, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from redrive import App, DeadLetter, Policy, Retry, RetryLater, Rule


def new_source():
    """Every name has the same length, so that one can replace another inside stored bytes."""
    return f"orders-{secrets.token_hex(6)}"


SOURCE = os.environ.get("CAPTURED_SOURCE") or new_source()
ONE_PARTITION = {"redrive.partitions": 1}
policy = Policy(Rule(ValueError, DeadLetter()), Rule(KeyError, RetryLater(5, 5)), Rule(IndexError, Retry(9, 1)))
app = App(SOURCE, kafka=ONE_PARTITION, redact=lambda text: re.sub(r'File "[^"]*/', 'File "', text))
tries = Counter()


@app.consumer(SOURCE, policy=policy)
async def handle(number: int):
    tries[number] += 1
    if number:
        raise {5: KeyError, 6: IndexError}.get(number, ValueError)(f"order {number} failed")


async def consume(url):
    async with app.running(url):
        for value in [*range(8), "x"]:
            await app.publish(SOURCE, value, key=str(6 if value == 7 else value), headers={"tenant": "a"})
        while tries[6] < 2:
            await asyncio.sleep(0.01)


async def publish_last(url):
    async with (shop := App("shop")).running(url):
        await shop.publish(SOURCE, 8)


def dlq(url, source, verb, *arguments):
    command = [sys.executable, "-m", "redrive", "dlq", verb, "write_kafka_capture:app", "--broker", url, *arguments]
    environment = os.environ | {"CAPTURED_SOURCE": source}
    return subprocess.check_output(command, cwd=Path(__file__).parent, env=environment, text=True)


def as_text(data):
    return None if data is None else data.decode("latin-1")


def capture_topic(admin, consumer, name):
    [commit] = consumer.committed([TopicPartition(name, 0)])
    _, end = consumer.get_watermark_offsets(TopicPartition(name, 0))
    consumer.assign([TopicPartition(name, 0, 0)])
    records = [
        {
            "key": as_text(record.key()),
            "value": as_text(record.value()),
            "timestamp": record.timestamp()[1],
            "headers": [[header, as_text(value)] for header, value in record.headers() or ()],
        }
        for record in (consumer.consume(end, 60) if end else ())
    ]
    topic_id = str(admin.describe_topics(TopicCollection([name]))[name].result().topic_id)
    return {
        "id": topic_id,
        "commit": [commit.offset, commit.metadata] if commit.offset >= 0 else None,
        "records": records,
    }


def main(url):
    asyncio.run(consume(url))
    asyncio.run(publish_last(url))
    dlq(url, SOURCE, "discard", "--key", "3", "--yes", "--by", "operator")
    dlq(url, SOURCE, "replay", "--key", "4", "--yes", "--by", "operator")
    letters = [json.loads(line) for line in dlq(url, SOURCE, "list", "--json").splitlines()]
    servers = {"bootstrap.servers": url.removeprefix("kafka://")}
    admin = AdminClient(servers)
    names = sorted(name for name in admin.list_topics().topics if name.startswith(SOURCE))
    with closing(Consumer(servers | {"group.id": SOURCE, "enable.auto.commit": False})) as consumer:
        topics = {name: capture_topic(admin, consumer, name) for name in names}
    capture = {"source": SOURCE, "letters": letters, "topics": topics}
    Path(__file__).with_name("kafka-format-1.json").write_text(json.dumps(capture) + "\n")


if __name__ == "__main__":
    main(os.environ["KAFKA_URL"])
