"""Batch handlers, in virtual time and under the default policy."""

import asyncio
from collections import Counter, defaultdict
from contextlib import contextmanager
from typing import Annotated

import pytest

from redrive import App, BadMessage, Batch, BatchFailed, ConfigError, Depends, Field, Message, Skip, Unavailable
from redrive.clock import Clock
from redrive.guard import Breaker, Guard
from redrive.testing.loop import block_on


class ServerError(Exception):
    status_code = 500


class Table:
    """An atomic bulk write, which fails if `fault` has an error for any of its rows."""

    def __init__(self, start, fault=lambda number: None, *, count=1000, key_count=1000, size=100, **options):
        self.calls, self.rows, self.running = [], [], set()
        self.key_of = lambda number: f"k{number % key_count}"

        async def write(numbers: list[int]):
            self.calls.append(numbers)
            keys = set(map(self.key_of, numbers))
            assert not keys & self.running
            self.running |= keys
            try:
                await asyncio.sleep(0.01)
            finally:
                self.running -= keys
            if error := next(filter(None, map(fault, numbers)), None):
                raise error
            self.rows += numbers

        self.kit = start(handler=write, batch=Batch(size), keys=map(self.key_of, range(count)), **options)

    def check(self, expected):
        by_key = defaultdict(list)
        for number in self.rows:
            by_key[self.key_of(number)].append(number)
        assert all(numbers == sorted(numbers) for numbers in by_key.values())
        assert sorted(self.rows) == list(expected)

    @property
    def letters(self):
        return sorted(int(letter.body) for letter in self.kit.dead_letters())


@pytest.mark.parametrize("key_count", [1, 3, 1000])
def test_batches_fill_however_few_keys_there_are(start, key_count):
    table = Table(start, key_count=key_count)
    table.kit.run_until_idle()
    table.check(range(1000))
    assert [len(call) for call in table.calls] == [100] * 10
    runtime = table.kit.members[0].runtime
    state = runtime.engines[0].status.snapshot(runtime.tally, "")
    assert (state.tries, state.settled["succeeded"]) == (10, 1000)


def test_a_batch_closes_by_its_wait(start):
    table = Table(start, count=0)
    for number in range(6):
        table.kit.after(0.02 * number, lambda number=number: table.kit.publish("in", number, key=table.key_of(number)))
    table.kit.run_for(1)
    assert table.calls == [[0, 1, 2], [3, 4, 5]]
    assert [found.at for found in table.kit.tries] == [0.05] * 3 + [0.11] * 3


@pytest.mark.parametrize("keys", ["abcdefg", "aaaaaaa", "abababa"])
def test_a_batch_closes_by_its_bytes(start, keys):
    sizes = []

    async def handler(bodies: list[bytes]):
        sizes.append((len(bodies), kit.now))

    kit = start(handler=handler, batch=Batch(100, wait=5, max_bytes=3500))
    for key in keys:
        kit.publish("in", b"x" * 1000, key=key)
    kit.run_until_idle()
    assert sizes == [(3, 0), (3, 0), (1, 5)]


@pytest.mark.parametrize("error", [KeyError, BadMessage])
def test_only_the_bad_rows_are_set_aside(start, error):
    table = Table(start, lambda number: number in (7, 8, 555) and error())
    table.kit.run_until_idle()
    assert table.letters == [7, 8, 555]
    table.check(number for number in range(1000) if number not in (7, 8, 555))
    assert {letter.failure.tries.failed for letter in table.kit.dead_letters()} == {4 if error is KeyError else 1}
    assert len(table.calls) < 10 + 3 * (14 + 3)


@pytest.mark.parametrize("key_count", [1, 3, 40])
def test_a_bad_row_parks_its_key_and_a_replay_keeps_its_order(start, key_count):
    is_mended = False
    table = Table(start, lambda number: number == 555 and not is_mended and KeyError(), key_count=key_count)
    table.kit.run_until_idle()
    assert table.letters == [555] and len(table.calls) < 45
    table.check(number for number in range(1000) if number < 555 or (number - 555) % key_count)
    is_mended = True
    table.kit.replay()
    table.kit.run_until_idle()
    table.check(range(1000))


@pytest.mark.parametrize("keys", ["abcdef", "aabbcc"])
def test_a_body_that_does_not_decode_never_reaches_the_batch(start, keys):
    calls = []

    def handler(numbers: list[int]):
        calls.append(numbers)

    kit = start(handler=handler, batch=Batch(10))
    for key, body in zip(keys, [0, 1, 2, b"{", 4, 5], strict=True):
        kit.publish("in", body, key=key)
    kit.run_until_idle()
    assert [sorted(call) for call in calls] == [[0, 1, 2, 4, 5]]
    assert [(letter.kind, letter.body) for letter in kit.dead_letters()] == [("invalid", b"{")]


@pytest.mark.parametrize("key_count", [1, 1000])
def test_an_outage_holds_batches_whole_and_then_gets_only_probes(start, key_count):
    table = Table(start, lambda _: table.kit.now < 3600 and ConnectionError(), key_count=key_count)
    table.kit.run_until_idle()
    table.check(range(1000))
    assert not table.letters and table.kit.now < 3606
    assert len({found.at for found in table.kit.tries}) < 3600 / 4.4 + 40
    assert {len(call) for call in table.calls[:10]} <= {100, 1} and {len(call) for call in table.calls[20:700]} == {1}


@pytest.mark.parametrize("key_count", [1, 1000])
def test_a_row_that_fails_like_an_outage_is_found_and_holds_up_no_other_key(start, key_count):
    table = Table(start, lambda number: number == 555 and ServerError(), key_count=key_count)
    table.kit.run_for(10)
    table.check(range(555) if key_count == 1 else (number for number in range(1000) if number != 555))


@pytest.mark.parametrize("key_count", [1, 3, 1000])
def test_a_row_that_hangs_delays_its_neighbours_by_only_a_few_time_outs(start, key_count):
    rows = []

    async def handler(numbers: list[int]):
        await asyncio.sleep(10**6 if 420 in numbers else 0.01)
        rows.extend(numbers)

    keys = [str(number % key_count) for number in range(1000)]
    start(handler=handler, batch=Batch(1000), keys=keys, timeout=100).run_for(490)
    assert sorted(rows) == [number for number in range(1000) if number < 420 or (number - 420) % key_count]


def test_a_row_that_fails_slowly_is_found_though_its_key_waits_in_the_parking_lot(start):
    rows = []

    async def handler(numbers: list[int]):
        if 420 in numbers:
            await asyncio.sleep(30)
            raise ServerError
        rows.extend(numbers)

    start(handler=handler, batch=Batch(1000), keys="a" * 1000).run_for(600)
    assert rows == list(range(420))


@pytest.mark.parametrize("key_count", [1, 1000])
def test_a_skip_that_names_no_row_drops_only_the_row_that_causes_it(start, key_count):
    table = Table(start, lambda number: number == 555 and Skip(), key_count=key_count)
    table.kit.run_until_idle()
    table.check(number for number in range(1000) if number != 555)
    assert not table.letters
    assert [found.body for found in table.kit.tries if found.outcome == "skipped"] == [b"555"]


def test_a_bad_release_sets_the_brake_off_and_costs_no_row(start):
    table = Table(start, lambda _: table.kit.now < 600 and KeyError(), count=5000, key_count=5000, size=1000)
    table.kit.run_for(30)
    assert "brake" in table.kit.members[0].runtime.not_ready()[0]
    table.kit.run_until_idle()
    table.check(range(5000))
    assert not table.letters and len(table.calls) < 1500


def test_named_rows_fail_alone_and_later_rows_of_their_keys_run_again_after_them(start):
    calls = []

    async def handler(numbers: list[int], messages: list[Message]):
        calls.append(numbers)
        errors = {1: Unavailable(), 2: BadMessage("no"), 3: Skip()}
        failed = zip(numbers, messages, strict=True)
        raise BatchFailed({at: errors[n] for at, (n, it) in enumerate(failed) if n in errors and it.attempt == 1})

    kit = start(handler=handler, batch=Batch(10), keys="abcdabcd")
    kit.run_until_idle()
    assert calls == [list(range(8)), [1, 5]]
    assert [letter.body for letter in kit.dead_letters()] == [b"2"]
    assert [message.body for message in kit.parked()] == [b"6"]
    assert [found.outcome for found in kit.tries[:4]] == ["succeeded", "failed", "failed", "skipped"]


@pytest.mark.parametrize(("bad_one_in", "letters"), [(3, 334), (1, 0)])
def test_named_rows_set_the_brake_off_only_if_no_row_succeeds(start, bad_one_in, letters):
    async def handler(numbers: list[int]):
        raise BatchFailed({place: KeyError() for place, number in enumerate(numbers) if number % bad_one_in == 0})

    kit = start(handler=handler, batch=Batch(1000), keys=map(str, range(1000)))
    kit.run_for(60)
    assert len(kit.dead_letters()) == letters


@pytest.mark.parametrize("is_plain", [False, True])
def test_a_dependency_commits_the_rows_that_batch_failed_does_not_name(start, is_plain):
    committed = []

    def transaction():
        yield (rows := [])
        committed.extend(rows)

    def plain(numbers: list[int], rows: Annotated[list, Depends(transaction)]):
        rows += [number for number in numbers if number != 1]
        raise BatchFailed({numbers.index(1): BadMessage()})

    async def handler(numbers: list[int], rows: Annotated[list, Depends(transaction)]):
        plain(numbers, rows)

    kit = start(handler=plain if is_plain else handler, batch=Batch(10), keys="abc")
    kit.run_until_idle()
    assert committed == [0, 2] and len(kit.dead_letters()) == 1


def test_an_index_beyond_the_batch_settles_nothing(start):
    async def handler(numbers: list[int]):
        raise BatchFailed({7: KeyError()})

    kit = start(handler=handler, batch=Batch(10), keys="ab")
    kit.run_until_idle()
    assert ["names index 7" in letter.failure.error_message for letter in kit.dead_letters()] == [True, True]


def test_named_failures_wait_for_the_batchs_publishes(app, start):
    async def handler(numbers: list[int]):
        app.publish("out", numbers).close()
        raise BatchFailed({numbers.index(1): BadMessage()} if 1 in numbers else {})

    kit = start(handler=handler, batch=Batch(10), keys="ab")
    kit.refuse_publishes("out", duration=60)
    kit.run_for(50)
    assert kit.server.groups["in", "app"].backlog == 2


def test_a_row_that_kills_the_process_is_quarantined_alone(start):
    rows = set()

    async def handler(numbers: list[int]):
        await asyncio.sleep(0.01)
        rows.update(numbers)

    kit = start(handler=handler, batch=Batch(100), keys=map(str, range(300)))
    kit.crash(key="155")
    kit.run_until_idle()
    assert [letter.key for letter in kit.dead_letters()] == [b"155"] and len(kit.ended) <= 6
    assert rows == set(range(300)) - {155}


def test_a_row_that_hangs_its_thread_is_found(start, trickle):
    rows = set()

    def handler(numbers: list[int]):
        block_on(asyncio.sleep(10**6 if 5 in numbers else 0))
        rows.update(numbers)

    kit = start(handler=handler, batch=Batch(10), keys="abcdefghij", timeout=10)
    trickle(kit, 3, 100)
    kit.run_for(301)
    assert [letter.body for letter in kit.dead_letters()] == [b"5"] and rows == set(range(-1, 10)) - {5}


@pytest.mark.parametrize("key_count", [2, 50])
def test_rebalances_during_splits_lose_and_repeat_nothing(start, key_count):
    bad = dict.fromkeys(range(0, 3000, 97), 2)

    def fault(number):
        bad[number] = bad.get(number, 0) - 1
        return bad[number] >= 0 and KeyError()

    table = Table(start, fault, count=3000, key_count=key_count, partitions=4, members=2)
    for _ in range(10):
        table.kit.run_for(0.035)
        table.kit.start_member()
        table.kit.members[0].stop()
    table.kit.run_until_idle()
    table.check(range(3000))


def test_middleware_that_says_so_gets_the_batchs_messages(start):
    seen = []

    @contextmanager
    def count(messages):
        seen.append([message.key for message in messages])
        yield

    async def handler(numbers: list[int]):
        pass

    start(handler=handler, batch=Batch(10), keys="ab", middleware=[count]).run_until_idle()
    assert seen == [[b"a", b"b"]]


async def takes_one(number: int): ...
async def takes_one_message(numbers: list[int], message: Message): ...
async def takes_list(numbers: list[int]): ...
async def takes_messages(messages: list[Message]): ...


@pytest.mark.parametrize(
    ("declare", "text"),
    [
        (lambda app: app.consumer("in", batch=100), r"batch=Batch\(1000\)"),
        (lambda app: app.consumer("in", batch=Batch(0)), "size"),
        (lambda app: app.consumer("in", batch=Batch(5))(takes_one), "must take one list"),
        (lambda app: app.consumer("in", batch=Batch(5))(takes_one_message), r"annotate 'message' as list\[Message\]"),
        (lambda app: app.consumer("in")(takes_messages), "has no batch="),
        (lambda app: app.dispatcher("in", by=Field("type"), batch=Batch(5)), "tagged union"),
        (
            lambda _: App("app", middleware=[lambda message: None]).consumer("in", batch=Batch(5))(takes_list),
            "would be given a list",
        ),
    ],
)
def test_a_mistake_is_refused_at_once(app, declare, text):
    with pytest.raises(ConfigError, match=text):
        declare(app)


def test_a_batch_is_split_while_a_lone_message_has_paused_the_consumer(start):
    table = Table(start, {0: ConnectionError(), 5: KeyError()}.get, count=1)
    table.kit.run_for(60)
    for number in range(1, 10):
        table.kit.publish("in", number, key=table.key_of(number))
    table.kit.run_for(1)
    table.check([1, 2, 3, 4, 6, 7, 8, 9])


def test_a_guards_probe_goes_alone_so_that_a_bad_row_behind_it_cannot_keep_the_circuit_open(start):
    rows = []

    @Guard("db", timeout=None, breaker=Breaker(minimum_calls=1), clock=Clock(lambda: kit.clock.now()))
    async def write(numbers):
        if kit.now < 30 or 1 in numbers:
            raise ConnectionError
        rows.extend(numbers)

    async def handler(numbers: list[int]):
        await write(numbers)

    kit = start(handler=handler, batch=Batch(10), keys="aa")
    kit.run_for(600)
    assert rows == [0]


def test_a_bad_row_is_found_though_each_search_for_it_opens_the_guards_circuit(start, trickle):
    rows = set()

    @Guard("db", timeout=None, breaker=Breaker(minimum_calls=2, open_for=5), clock=Clock(lambda: kit.clock.now()))
    async def write(numbers):
        if 0 in numbers:
            raise ConnectionError
        rows.update(numbers)

    async def handler(numbers: list[int]):
        await write(numbers)

    kit = start(handler=handler, batch=Batch(100), keys="a" * 64)
    trickle(kit, 1, 200)
    kit.run_for(200)
    calls = Counter(found.call for found in kit.tries)
    assert calls[[found.call for found in kit.tries if found.body == b"0"][-1]] == 1


@pytest.mark.parametrize("order", [None, "partition", lambda number: number % 7], ids=["none", "partition", "function"])
def test_each_kind_of_order_survives_splits_and_rebalances(start, order):
    failures, rows = dict.fromkeys(range(0, 600, 41), 2), []

    async def handler(numbers: list[int]):
        await asyncio.sleep(0.01)
        for number in filter(failures.get, numbers):
            failures[number] -= 1
            raise KeyError
        rows.extend(numbers)

    keys = [str(number % 7) for number in range(600)]
    kit = start(handler=handler, batch=Batch(50), keys=keys, order=order, partitions=3, members=2)
    for _ in range(5):
        kit.run_for(0.035)
        kit.start_member()
        kit.members[0].stop()
    kit.run_until_idle()
    assert sorted(rows) == list(range(600))
    if order:
        assert sorted(rows, key=lambda number: number % 7) == sorted(range(600), key=lambda number: number % 7)
