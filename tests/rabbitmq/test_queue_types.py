"""Classic queues, streams, limits and the unsafe mode."""

import asyncio

import pytest

from redrive import ConfigError
from redrive.brokers.records import Record
from redrive.rabbitmq import Queue
from tests.rabbitmq.support import NO_RETRY, cut_connection, fail, fill, hang, numbers, texts, until


@pytest.mark.parametrize(
    ("settings", "words"),
    [({}, "on one node"), ({"durable": False}, "is transient"), ({"exclusive": True}, "is exclusive")],
)
async def test_a_classic_queue_works_and_says_what_it_gives_up(other, settings, words):
    app = other.app(Queue(other.name, type="classic", bind=other.name, **settings), fail, policy=NO_RETRY)
    runtime = app.running(other.url)
    said = texts(runtime)
    async with runtime:
        await fill(app, other.name, 20, keys=20)
        await runtime.until_idle()
    assert len(await other.letters(app)) == 20
    assert any(words in text for text in said)


async def test_an_exclusive_queue_comes_back_with_the_connection(other):
    app = other.app(Queue(other.name, type="classic", bind=other.name, exclusive=True))
    async with app.running(other.url) as runtime:
        cut_connection(runtime)
        await until(runtime.not_ready)
        await until(lambda: not runtime.not_ready())
        await app.publish(other.name, "1")
        await until(lambda: numbers(app) == [1])


async def test_the_unsafe_mode_is_announced_and_does_lose_what_is_unfinished(other):
    app = other.app(Queue(other.name, type="classic", auto_ack=True), hang)
    runtime = app.running(other.url, options={"confirm": "false", "persistent": "false"})
    said = texts(runtime)
    async with runtime:
        await app.publish(Queue("no such queue"), b"unnoticed")
        await fill(app, Queue(other.name), 5)
        await until(lambda: len(app.seen) == 5)
    assert other.count(other.name) == 0
    for words in ("auto_ack=True", "confirm=false", "persistent=false"):
        assert any(words in text for text in said)


async def test_an_expired_message_becomes_a_dead_letter(other):
    app = other.app(Queue(other.name, ttl=0.05))
    async with other.broker() as broker:
        await broker.apply([app.subscription])
        await broker.publish(Queue(other.name), Record(b"late", b"k"))
    await until(lambda: other.count(f"{other.name}.g.error"))
    [letter] = await other.letters(app)
    assert (letter.key, letter.body, letter.failure.error_type) == (b"k", b"late", "rabbitmq.expired")


def test_a_setting_of_another_queue_type_is_refused():
    with pytest.raises(ConfigError, match="need type='classic'"):
        Queue("q", exclusive=True)
    with pytest.raises(ConfigError, match="needs type='stream'"):
        Queue("q", start="next")


async def read_stream(other, stream, publish=(0, 0), **settings):
    app = other.app(stream, **settings)
    async with app.running(other.url) as runtime:
        await fill(app, stream, publish[1], start=publish[0])
        await runtime.until_idle()
    return sorted(numbers(app))


async def test_a_stream_resumes_with_just_what_was_unfinished(other):
    async def hang_on_three(message):
        if message.body == b"3":
            await hang(message)

    stream = Queue(other.name, type="stream")
    first = other.app(stream, hang_on_three)
    async with first.running(other.url, options={"prefetch": 40}):
        await fill(first, stream, 300, keys=100)
        await until(lambda: len(first.seen) == 298)
    assert await read_stream(other, stream, (300, 2)) == [3, 103, 203, 300, 301]
    assert await read_stream(other, stream) == []


async def test_a_new_group_starts_where_it_chooses(other):
    assert await read_stream(other, Queue(other.name, type="stream"), (0, 5)) == [0, 1, 2, 3, 4]
    assert await read_stream(other, Queue(other.name, type="stream", start=3), group="h") == [3, 4]
    await asyncio.sleep(1)  # A group that has read nothing resumes by time, which has whole seconds.
    from_now = Queue(other.name, type="stream", start="next")
    assert await read_stream(other, from_now, group="i") == []
    other.publish("", other.name, b"5")
    assert await read_stream(other, from_now, group="i") == [5]


async def test_a_stream_that_was_made_anew_is_not_skipped(other):
    stream = Queue(other.name, type="stream")
    await read_stream(other, stream, (0, 50))
    other.delete(other.name)
    assert await read_stream(other, stream, (100, 2)) == [100, 101]


async def test_one_process_reads_a_stream_and_the_next_takes_over(other):
    stream = Queue(other.name, type="stream")
    first, second = other.app(stream, fail, policy=NO_RETRY), other.app(stream)
    leader = first.running(other.url)
    await leader.__aenter__()
    async with second.running(other.url):
        await fill(first, stream, 10)
        await leader.until_idle()
        await leader.__aexit__(None, None, None)
        await fill(second, stream, 1, start=10, keys=11)
        await until(lambda: second.seen)
    assert numbers(second) == [10]
    assert sorted(letter.origin.position for letter in await other.letters(first)) == list(range(10))
