"""Bodies, keys and headers that are malformed, unusual or large."""

import asyncio
import random
import tracemalloc
from collections import Counter
from zlib import crc32

import msgspec

from redrive import DeadLetter, Message, Policy, Retry, RetryLater, Rule
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.needs import needs_order
from redrive.testing.conformance.waiting import DEADLINE, until

EVERY_HOP = Policy(Rule(ValueError, Retry(1, 0), RetryLater(1, 0.05), DeadLetter()))


class Order(msgspec.Struct):
    """A typed body, which a malformed message fails to decode into."""

    pence: int


@needs_order
async def test_a_body_that_does_not_decode_is_set_aside_byte_for_byte(broker: Harness) -> None:
    app, handled = broker.app(), []
    bad = [b"\xff\xfe\x00{", b'{"pence": "4111-1111"}', b'{"pence": 1']

    # One key is what puts the letters in a known order, so it must go on past each.
    @app.consumer(broker.topic, park_for=0)
    async def handle(order: Order) -> None:
        handled.append(order)

    await broker.run(app, [*bad, Order(5)], key="k")
    letters = await broker.letters(app)
    assert handled == [Order(5)]
    assert [(letter.kind, letter.key, letter.body) for letter in letters] == [("invalid", b"k", body) for body in bad]
    assert "$.pence" in letters[1].failure.error_message
    assert "4111" not in repr(letters[1].failure)


async def test_odd_headers_are_unchanged_at_every_hop(broker: Harness) -> None:
    app, seen = broker.app(), []
    headers = [("twice", b"1"), ("binary", b"\xff\x00\xfe"), ("null", None), ("twice", b"2"), ("empty", b"")]

    @app.consumer(broker.topic, policy=EVERY_HOP)
    async def handle(message: Message) -> None:
        seen.append((message.key, message.headers.items()))
        raise ValueError

    await broker.run(app, [b"x"], key=b"\xff\x00", headers=headers)
    (letter,) = await broker.letters(app)
    assert [*seen, (letter.key, list(letter.headers))] == [(b"\xff\x00", headers)] * 4


async def test_no_body_an_empty_one_and_null_stay_distinct(broker: Harness) -> None:
    app, seen, bodies = broker.app(), Counter(), [None, b"", b"null"]

    @app.consumer(broker.topic, policy=EVERY_HOP)
    async def handle(message: Message) -> None:
        seen[message.key, message.body] += 1
        raise ValueError

    await broker.run(app, bodies, key=repr)
    assert seen == {(repr(body).encode(), body): 3 for body in bodies}
    assert Counter((letter.key, letter.body) for letter in await broker.letters(app)) == dict.fromkeys(seen, 1)


async def test_failure_metadata_does_not_grow_from_hop_to_hop(broker: Harness) -> None:
    app = broker.app()

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, RetryLater(200, 0.001), DeadLetter())))
    async def handle(number: int) -> None:
        raise ValueError("long story " * 5000) from KeyError("longer story " * 5000)

    await broker.run(app, [0], headers={"trace": "1"})
    (letter,) = await broker.letters(app)
    assert (letter.failure.tries.failed, list(letter.headers)) == (201, [("trace", b"1")])
    assert broker.stored_size(f"{broker.topic}.{broker.group}.error") < 8192


async def test_a_failing_body_just_under_the_size_limit_is_kept_or_held_with_an_alarm(broker: Harness) -> None:
    app, tries, body = broker.app(), [], random.Random(1).randbytes(broker.largest_body)

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, DeadLetter())))
    async def handle(received: bytes) -> None:
        tries.append(received == body)
        if len(tries) == 1:
            raise ValueError("long story " * 5000)

    await broker.fill(app, [body])
    async with broker.running(app) as runtime:
        await until(lambda: tries and (runtime.problems() or not runtime.held()))
        alarmed = bool(runtime.held())
    if alarmed:
        await broker.run(app)
        assert tries == [True, True]
    else:
        assert [letter.body == body for letter in await broker.letters(app)] == [True]


@needs_order
async def test_large_bodies_behind_a_blocked_key_stay_on_the_broker_and_stay_whole(broker: Harness) -> None:
    app, sums, mended = broker.app(), [], False
    chance = random.Random(1)
    # 80 MiB: several times the fixed buffer that a client may keep besides `max_bytes`.
    bodies = [chance.randbytes(2**18) for _ in range(320)]

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, Retry(None, 0.05))), max_bytes=2**21)
    async def handle(body: bytes) -> None:
        if not mended:
            raise ValueError
        sums.append(crc32(body))

    await broker.fill(app, bodies, key="k")
    tracemalloc.start()
    try:
        async with broker.running(app) as runtime, asyncio.timeout(DEADLINE):
            await until(lambda: runtime.held() and runtime.held()[0].tries > 30)
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            mended = True
            await broker.idle(runtime)
    finally:
        tracemalloc.stop()
    assert peak < sum(map(len, bodies)) / 2
    assert sums == [crc32(body) for body in bodies]
