"""The records and commits that the release 16a1294 wrote open whole. write_kafka_capture.py says what is in them."""

import json
import zlib
from base64 import b64decode, b64encode
from pathlib import Path

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicCollection, TopicPartition

from redrive import App, Message
from redrive.brokers.shared import audit
from tests.kafka.rig import Rig, answer
from tests.upgrade.write_kafka_capture import ONE_PARTITION, dlq, new_source, policy

CAPTURE = Path(__file__).with_name("kafka-format-1.json").read_text()


@pytest.fixture
async def restored(kafka_url):
    """Loads the capture into new topics. Only the topics' names and ids change, to those that they have now."""
    source = new_source()
    capture = json.loads(CAPTURE.replace(json.loads(CAPTURE)["source"], source))
    async with Rig(kafka_url) as rig:
        new_ids = {}
        for name, topic in capture["topics"].items():
            await rig.create(name, config={"retention.ms": "-1"})
            [created] = await answer(rig.admin.describe_topics(TopicCollection([name])))
            new_ids[topic["id"]] = str(created.topic_id)

        def as_bytes(text):
            for old, new in new_ids.items():
                text = text and text.replace(old, new)
            return None if text is None else text.encode("latin-1")

        commits = []
        for name, topic in capture["topics"].items():
            for record in topic["records"]:
                headers = [(header, as_bytes(value)) for header, value in record["headers"]]
                key, value = as_bytes(record["key"]), as_bytes(record["value"])
                await rig.produce(name, value, key=key, headers=headers, timestamp=record["timestamp"])
            if topic["commit"]:
                offset, metadata = topic["commit"]
                frame, _, packed = metadata.rstrip("\0").rpartition(":")
                fields = as_bytes(zlib.decompress(b64decode(packed)).decode("latin-1"))
                commits.append(TopicPartition(name, 0, offset, f"{frame}:{b64encode(zlib.compress(fields)).decode()}"))
        await answer(rig.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(source, commits)]))
    return capture


async def test_dead_letters_are_listed_as_they_were(kafka_url, restored):
    before = restored["letters"]
    now = [json.loads(line) for line in dlq(kafka_url, restored["source"], "list", "--json").splitlines()]
    assert len(before) == len(now) == 3
    assert {each["id"]: {name: each[name] for name in before[0]} for each in now} == {
        each["id"]: each for each in before
    }


async def test_waiting_messages_run_with_their_tries_and_the_audit_trail_goes_on(kafka_url, restored):
    source = restored["source"]
    errors = f"{source}.{source}.error:0"
    dlq(kafka_url, source, "replay", f"{errors}:0", "--yes")
    app, handled = App(source, kafka=ONE_PARTITION), []

    @app.consumer(source, policy=policy)
    async def handle(number: int, message: Message):
        handled.append((number, message.attempt, message.id))

    async with app.running(kafka_url) as runtime:
        await runtime.until_idle()
        box = runtime.broker.letter_box(app.consumers[0].subscription)
        entries = [entry async for batch in box.read_log() for entry in audit.decode(batch)]
        left = [box.read(letter).key async for batch in box.scan() for letter in batch]

    attempts = {1: 1, 4: 1, 5: 2, 6: 3, 7: 1}
    expected = [(number, attempt, f"{source}:0:{number}") for number, attempt in attempts.items()]
    assert sorted(handled) == [*expected, (8, 1, f"{source}:0:9")]
    assert [number for number, _, _ in handled if number in (6, 7)] == [6, 7]
    # "x" was finished out of order. If it had run again, it would have a second letter.
    assert sorted(left) == [b"2", b"x"]
    assert [(entry.verb, entry.ids) for entry in entries if isinstance(entry, audit.Action)] == [
        ("discard", [f"{errors}:2"]),
        ("replay", [f"{errors}:3"]),
        ("replay", [f"{errors}:0"]),
    ]
