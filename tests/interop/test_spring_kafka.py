"""redrive and Spring Kafka on the same topics and groups."""

import asyncio
import itertools
import random
import time
from collections import Counter

import pytest
from confluent_kafka import Producer

from redrive import App, DeadLetter, Message, Policy, RetryLater, Rule, Skip
from tests.kafka.rig import answer, until

# The first test to run may have to fetch and build the Java programs.
pytestmark = pytest.mark.timeout(600)


async def retry_topics(rig, spring, *, listen, attempts, delay=0.1, partitions=1):
    for suffix in ("", "-retry", "-error"):
        if rig.topic + suffix not in rig.admin.list_topics(timeout=60).topics:
            await rig.create(rig.topic + suffix, partitions)
    return await spring(
        "KafkaRetryTopics",
        servers=rig.plain["bootstrap.servers"],
        topic=rig.topic,
        group=rig.group,
        listen=",".join(rig.topic + suffix for suffix in listen),
        attempts=attempts,
        delay=round(delay * 1000),
    )


def springs_names(rig):
    return {"retry": f"{rig.topic}-retry", "error": f"{rig.topic}-error", "retry_group": f"{rig.group}-retry"}


async def test_we_continue_springs_retries_with_its_count_and_delay(rig, spring):
    theirs = await retry_topics(rig, spring, listen=[""], attempts=4, delay=2)
    app, tries = App(f"{rig.group}-ours"), []

    @app.consumer(rig.topic, policy=Policy(Rule(Exception, RetryLater(3, 0.1), DeadLetter())), **springs_names(rig))
    async def handle(body: str, message: Message):
        if message.attempt == 1:
            raise Skip  # The source is Spring's.
        tries.append((message.attempt, message.headers.items(), time.time()))
        raise ValueError("refused by us")

    async with app.running(broker=rig.url) as running:
        await running.until_idle()
        await rig.produce(rig.topic, b"fail", headers=[("own", b"kept")])
        await theirs.until(lambda: tries)
        [letter] = await rig.read(f"{rig.topic}-error", 1)

    assert [event["attempt"] for event in theirs.events] == [1]
    assert [(attempt, headers) for attempt, headers, _ in tries] == [(n, [("own", b"kept")]) for n in (2, 3, 4)]
    assert tries[0][2] >= theirs.events[0]["at"] + 2
    headers = dict(letter.headers())
    assert headers["retry_topic-attempts"] == (5).to_bytes(4)
    assert headers["kafka_original-topic"] == rig.topic.encode()
    assert headers["kafka_dlt-original-consumer-group"] == rig.group.encode()


async def test_spring_continues_our_retries_with_our_count_and_delay(rig, spring, redrive):
    theirs = await retry_topics(rig, spring, listen=["-retry"], attempts=4)
    app, failed_at = App(rig.group), []
    names = springs_names(rig) | {"retry_group": f"{rig.group}-ours"}

    @app.consumer(rig.topic, policy=Policy(Rule(Exception, RetryLater(3, 2), DeadLetter())), **names)
    async def handle(body: str, message: Message):
        if message.attempt > 1 or body == "ready?":
            raise Skip  # The retry topic is Spring's.
        failed_at.append(time.time())
        raise ValueError("refused by us")

    await rig.produce(f"{rig.topic}-retry", b"ready?")
    async with app.running(broker=rig.url):
        await theirs.until(lambda: theirs.events)
        await rig.produce(rig.topic, b"fail")
        await rig.read(f"{rig.topic}-error", 1)

    assert [event["attempt"] for event in theirs.events[1:]] == [2, 3, 4]
    assert theirs.events[1]["at"] >= failed_at[0] + 2 - 0.001
    run = redrive(rig.url, f"{rig.topic!r}, group={rig.group!r}, **{springs_names(rig)!r}")
    [letter] = await run("dlq list shop:app --json")
    assert (letter["attempts"], letter["source"], letter["position"]) == (4, rig.topic, 0)
    assert "refused by Spring" in letter["error_message"]

    # A replay starts the count again, also where Spring is the one to take it.
    await run("dlq replay shop:app --all --yes --trial 0")  # Spring does not report on a trial.
    await theirs.until(lambda: len(theirs.events) == 8)
    assert [event["attempt"] for event in theirs.events[4:]] == [1, 2, 3, 4]


@pytest.mark.parametrize(("style", "suffix", "attempts"), [("retry topics", "-error", 3), ("plain", "-dlt", 1)])
async def test_springs_dead_letters_are_listed_and_replayed(rig, spring, redrive, style, suffix, attempts):
    if style == "plain":
        await asyncio.gather(rig.create(rig.topic), rig.create(rig.topic + suffix))
        servers = rig.plain["bootstrap.servers"]
        theirs, names = await spring("KafkaDeadLetters", servers=servers, topic=rig.topic, group=rig.group), {}
    else:
        theirs, names = await retry_topics(rig, spring, listen=["", "-retry"], attempts=attempts), springs_names(rig)
    await rig.produce(rig.topic, b"fine")
    await rig.produce(rig.topic, b"fail", key=b"k", headers=[("own", b"kept")])
    await rig.read(rig.topic + suffix, 1)
    await theirs.stop()

    run = redrive(rig.url, f"{rig.topic!r}, group={rig.group!r}, **{names | {'error': rig.topic + suffix}!r}")
    [letter] = await run("dlq list shop:app --json")
    expected = {"kind": "error", "key": "k", "body": "fail", "source": rig.topic, "position": 1, "attempts": attempts}
    assert {name: letter[name] for name in expected} == expected
    assert letter["headers"] == [{"name": "own", "value": "kept"}]
    assert "refused by Spring" in letter["error_message"]

    await run("topology shop:app apply")
    await run(f"dlq replay shop:app {letter['id']} --yes")
    handled = await run("run shop:app --until-idle")
    assert handled == [{"body": "fail", "attempt": 1, "replayed": True, "headers": {"own": "kept"}}]
    assert await run("dlq list shop:app --json") == []


async def test_a_key_lands_on_the_same_partition_from_both(rig, spring):
    chance = random.Random(1)
    keys = [b"", "naïve".encode(), *(chance.randbytes(length) for length in range(1, 60))]
    await rig.create(rig.topic, 7)
    servers = rig.plain["bootstrap.servers"]
    theirs = await spring("KafkaKeys", servers=servers, topic=rig.topic, keys=",".join(key.hex() for key in keys))
    await theirs.until(lambda: len(theirs.events) == len(keys))
    app, ours = App(rig.group), {}

    @app.consumer(rig.topic)
    async def handle(message: Message):
        if message.body == b"ours":
            ours[message.key.hex()] = message.partition

    async with app.running(broker=rig.url) as running:
        await asyncio.gather(*(app.publish(rig.topic, b"ours", key=key) for key in keys))
        await running.until_idle()
    assert ours == {event["key"]: event["partition"] for event in theirs.events}
    assert len(set(ours.values())) == 7


class Traffic:
    """Numbered records, sent all the while that a group changes hands."""

    def __init__(self, rig):
        self.sent = []
        self._rig = rig
        self._producer = Producer(rig.plain | {"enable.idempotence": True})
        self._task = asyncio.create_task(self._send())
        rig.callback(self._task.cancel)

    async def _send(self):
        for number in itertools.count():
            self.sent.append(str(number))
            self._producer.produce(self._rig.topic, str(number), partition=number % 4)
            await asyncio.sleep(0.01)

    async def end(self):
        self._task.cancel()
        assert await asyncio.to_thread(self._producer.flush, 60) == 0


def bodies(theirs):
    return [event["body"] for event in theirs.events]


async def test_a_group_moves_from_spring_to_us_and_back(rig, spring):
    first = await retry_topics(rig, spring, listen=["", "-retry"], attempts=2, partitions=4)
    traffic, app, ours, held = Traffic(rig), App(rig.group, grace=0.1), [], []

    @app.consumer(rig.topic, **springs_names(rig))
    async def handle(body: str):
        if len(ours) >= 20 and not held:
            held.append(body)
            await asyncio.Event().wait()  # Unfinished when we stop, with later records finished.
        ours.append(body)

    await first.until(lambda: len(first.events) >= 20)
    await first.stop()
    async with app.running(broker=rig.url):
        await until(lambda: held and sum(int(body) > int(held[0]) for body in ours) >= 40)
    second = await retry_topics(rig, spring, listen=["", "-retry"], attempts=2)
    await second.until(lambda: second.events)
    await traffic.end()
    await second.until(lambda: {*bodies(first), *ours, *bodies(second)} == set(traffic.sent))

    assert held[0] in bodies(second)
    # Spring cannot read which later records we had finished, so it repeats those, in that partition alone.
    repeated = [body for body, times in Counter([*bodies(first), *ours, *bodies(second)]).items() if times > 1]
    assert all(int(body) > int(held[0]) and (int(body) - int(held[0])) % 4 == 0 for body in repeated)


async def test_the_move_can_be_a_rolling_one(rig, spring):
    first = await retry_topics(rig, spring, listen=[""], attempts=2, partitions=4)
    traffic, app, ours = Traffic(rig), App(rig.group), []

    @app.consumer(rig.topic, **springs_names(rig))
    async def handle(body: str):
        ours.append(body)

    async def shared():
        [group] = await answer(rig.admin.describe_consumer_groups([rig.group]))
        return [len(member.assignment.topic_partitions) for member in group.members] == [2, 2]

    await first.until(lambda: first.events)
    async with app.running(broker=rig.url):
        await until(shared)
        await until(lambda: len(ours) >= 20)
        await first.stop()
        await until(lambda: {int(body) % 4 for body in ours} == {0, 1, 2, 3})
        second = await retry_topics(rig, spring, listen=[""], attempts=2)
        await second.until(lambda: second.events)
        await until(shared)
    await traffic.end()
    await second.until(lambda: {*bodies(first), *ours, *bodies(second)} == set(traffic.sent))
