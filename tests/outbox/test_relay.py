"""One suite for every store."""

import asyncio
import itertools
import time
from contextlib import AsyncExitStack

import pytest

from redrive import App, ConfigError, Message, PublishTimedOut, TooLarge, Unroutable
from redrive.outbox import Inbox, Outbox, Outgoing, live_outboxes
from tests.outbox.fixtures import eventually


async def add(store, outbox, *bodies):
    """A body's first letter is its key."""

    async def work(call):
        for body in bodies:
            await call(outbox.add, "orders", body, key=body[0])

    await store.transact(work)


async def until_depth(outbox, depth):
    async def reached():
        return (await outbox.snapshot()).depth == depth

    await eventually(reached)


async def test_only_committed_events_arrive_and_they_are_unchanged(store, outbox, tmp_path):
    app, seen = App("shop", lifespan=lambda: outbox.relaying(app)), []

    @app.consumer("orders")
    async def note(message: Message):
        seen.append(message)

    async def undone(call):
        await call(outbox.add, "orders", "never")
        raise KeyError

    async def done(call):
        await call(outbox.add, "orders", b"\0\xff", key=b"\0k", headers=[("h", "1"), ("h", None)])
        await call(outbox.add, "orders", None, key=b"\0k")
        await call(outbox.add, "orders", {"id": 7}, key=b"\0k")

    with pytest.raises(KeyError):
        await store.transact(undone)
    async with app.running(f"sqlite:///{tmp_path}/broker.db") as running:
        assert live_outboxes() == [outbox]
        await store.transact(done)
        await until_depth(outbox, 0)
        await running.until_idle()
    assert [(message.key, message.body) for message in seen] == [(b"\0k", it) for it in (b"\0\xff", None, b'{"id":7}')]
    assert seen[0].headers.get_all("h") == [b"1", None]
    assert len({message.headers["outbox-id"] for message in seen}) == 3
    assert live_outboxes() == []


async def test_a_delay_counts_from_when_the_event_is_added(store, outbox, tmp_path):
    app, seen = App("shop", lifespan=lambda: outbox.relaying(app)), asyncio.Queue()

    @app.consumer("orders")
    async def note(message: Message):
        seen.put_nowait((int(message.headers["x-redrive-due"]) / 1000, time.time()))

    began = time.time()
    await store.transact(lambda call: call(outbox.add, "orders", 1, delay=0.2))
    added = time.time()
    async with app.running(f"sqlite:///{tmp_path}/broker.db"):
        due, handled = await asyncio.wait_for(seen.get(), 60)
    assert began + 0.2 <= due <= min(added + 0.201, handled + 0.01)


async def test_an_event_that_can_never_be_sent_blocks_only_its_key(store, outbox, broker, caplog):
    broker.refuse = {"a2": TooLarge("Too big."), "c1": TooLarge("Too big.")}
    await add(store, outbox, "a1", "a2", "a3", "b1", "c1", "c2")
    async with outbox.relaying(broker):
        await eventually(lambda: outbox.events("behind"))
        await add(store, outbox, "a4", "b2")
        await until_depth(outbox, 5)
        assert sorted(broker.sent) == ["a1", "b1", "b2"]
        snapshot = await outbox.snapshot()
        assert (snapshot.set_aside, snapshot.deferred) == (2, 0) and 0 < snapshot.oldest_age < 180
        a2, c1 = sorted(await outbox.events("set_aside"), key=lambda event: event.body)
        assert (a2.body, a2.key, a2.destination, a2.error) == (b"a2", b"a", "orders", "TooLarge: Too big.")
        assert f"Event {a2.id} of redrive_outbox can never be sent" in caplog.text

        broker.refuse.clear()
        assert not await outbox.retry("../7") and not await outbox.discard("99999")
        assert await outbox.retry(a2.id) and await outbox.discard(c1.id)
        await until_depth(outbox, 0)
    assert sorted(broker.sent, key=lambda body: body[0]) == ["a1", "a2", "a3", "a4", "b1", "b2", "c2"]


@pytest.mark.parametrize("error", [Unroutable("No queue."), PublishTimedOut("No answer.")], ids=type)
async def test_a_refused_event_is_kept_and_sent_later_in_order(store, outbox, broker, error):
    broker.refuse = {"a1": error}
    await add(store, outbox, "a1", "a2", "b1")
    async with outbox.relaying(broker):
        await eventually(lambda: broker.tries.count("a1") >= 2)
        assert broker.sent == ["b1"]
        snapshot = await outbox.snapshot()
        assert (snapshot.depth, snapshot.deferred, snapshot.set_aside) == (2, 1, 0)
        broker.refuse.clear()
        await add(store, outbox, "a3")
        await until_depth(outbox, 0)
    assert broker.sent == ["b1", "a1", "a2", "a3"]


async def test_an_event_may_let_its_key_go_on_while_it_is_unroutable_but_not_in_an_outage(store, outbox, broker):
    event = Outgoing("orders", "a1", key="a", unroutable_holds_key=False)
    await store.transact(lambda call: call(outbox.add_all, [event]))
    await add(store, outbox, "a2")
    broker.refuse = {"a1": PublishTimedOut("No answer.")}
    async with outbox.relaying(broker):
        await eventually(lambda: outbox.events("behind"))
        broker.refuse = {"a1": Unroutable("No queue.")}
        await eventually(lambda: broker.sent)
        await add(store, outbox, "a3")
        await until_depth(outbox, 1)
        broker.refuse.clear()
        await until_depth(outbox, 0)
    assert broker.sent == ["a2", "a3", "a1"]


async def test_a_blocked_keys_backlog_does_not_hide_other_keys(store, outbox, broker, monkeypatch):
    monkeypatch.setattr("redrive.outbox.relay._BATCH", 5)
    broker.refuse = {"a0": TooLarge()}
    await add(store, outbox, *(f"a{n}" for n in range(20)), "b0")
    async with outbox.relaying(broker):
        await eventually(lambda: broker.sent)
        assert broker.sent == ["b0"]
        await outbox.discard((await outbox.events("set_aside"))[0].id)
        await until_depth(outbox, 0)
    assert broker.sent[1:] == [f"a{n}" for n in range(1, 20)]


async def test_many_writers_and_relays_keep_each_keys_order(store, outbox, broker):
    async def write(key):
        for n in range(0, 20, 2):
            await add(store, outbox, f"{key}{n:02}", f"{key}{n + 1:02}")

    async with AsyncExitStack() as stack:
        for _ in range(3):
            await stack.enter_async_context(Outbox(store.database, lease=120).relaying(broker))
        await asyncio.gather(*map(write, "abcd"))
        await until_depth(outbox, 0)
    expected = [f"{key}{n:02}" for key, n in itertools.product("abcd", range(20))]
    assert sorted(broker.sent, key=lambda body: body[0]) == expected


async def test_a_standby_takes_over_from_a_stalled_leader_which_then_changes_nothing(store, outbox, broker):
    stalled, standby = type(broker)(), Outbox(store.database, lease=1)
    stalled.confirming.clear()
    stalled.refuse = {"a1": TooLarge()}
    await add(store, outbox, "a1", "a2")
    async with outbox.relaying(stalled):
        await eventually(lambda: stalled.tries)

        async def frozen(*_):
            return True

        outbox._store.lead = frozen
        broker.refuse = {"a1": Unroutable()}
        async with standby.relaying(broker):
            await eventually(lambda: outbox.events("behind"))
            stalled.confirming.set()
            await eventually(lambda: not outbox._relay._leading)
            assert not await outbox.events("set_aside")
            broker.refuse.clear()
            await until_depth(outbox, 0)
    assert list(dict.fromkeys(broker.sent + stalled.sent)) == ["a1", "a2"]


async def test_a_newer_format_is_refused(store, outbox, broker):
    await store.set_version("redrive_outbox", 2)
    with pytest.raises(ConfigError, match=r"format 2.*Upgrade redrive"):
        async with outbox.relaying(broker):
            pass


async def test_the_inbox_lets_each_message_through_once(store):
    def first_time(inbox, id):
        return store.transact(lambda call: call(inbox.first_time, id))

    async def undone(call):
        assert await call(billing.first_time, "m/1")
        raise KeyError

    async with Inbox(store.database, "billing") as billing, Inbox(store.database, "audit") as audit:
        with pytest.raises(KeyError):
            await store.transact(undone)
        assert sorted(await asyncio.gather(*(first_time(billing, "m/1") for _ in range(5)))) == [False] * 4 + [True]
        assert await first_time(audit, "m/1") and await first_time(billing, "m/2")

        async with Inbox(store.database, "brief", keep=0.1) as brief:
            assert await first_time(brief, "m/1")
            await eventually(lambda: first_time(brief, "m/1"))
        assert not await first_time(billing, "m/1")


async def test_the_inbox_says_which_of_a_batch_are_new(store):
    def first_times(ids):
        return store.transact(lambda call: call(inbox.first_times, ids))

    async with Inbox(store.database, "billing") as inbox:
        assert await store.transact(lambda call: call(inbox.first_time, "b"))
        assert await first_times(["c", "b", "a", "c"]) == [True, False, True, False]
        assert await first_times([]) == []
        ids = list(map(str, range(200)))
        forwards, backwards = await asyncio.gather(first_times(ids), first_times(ids[::-1]))
        assert [one + other for one, other in zip(forwards, reversed(backwards), strict=True)] == [1] * 200
        with pytest.raises(TypeError, match="takes a list"):
            await first_times("abc")


async def test_an_event_that_arrives_just_as_its_key_is_freed_is_not_left_behind(store, outbox, broker):
    broker.refuse = {"a1": TooLarge()}
    await add(store, outbox, "a1")
    async with outbox.relaying(broker):
        (event,) = await eventually(lambda: outbox.events("set_aside"))
    await add(store, outbox, "a2")
    await outbox.discard(event.id)
    async with outbox.relaying(broker):
        await eventually(lambda: broker.sent)
    assert broker.sent == ["a2"]


async def test_an_event_that_is_discarded_while_it_is_being_tried_stays_discarded(store, outbox, broker):
    broker.refuse = {"a1": TooLarge()}
    await add(store, outbox, "a1", "a2")
    async with outbox.relaying(broker):
        (event,) = await eventually(lambda: outbox.events("set_aside"))
        broker.confirming.clear()
        await outbox.retry(event.id)
        await eventually(lambda: broker.tries.count("a1") >= 2)
        assert await outbox.discard(event.id)
        broker.confirming.set()
        await until_depth(outbox, 0)
    assert broker.sent == ["a2"]


async def test_events_wait_for_an_app_that_is_not_running(store, outbox):
    await add(store, outbox, "a1")
    async with outbox.relaying(App("shop")):
        (event,) = await eventually(lambda: outbox.events("deferred", "set_aside"))
    assert event.state == "deferred"


async def test_a_batch_is_bounded_in_bytes(store, outbox, monkeypatch):
    for module in ("sql", "firestore"):
        monkeypatch.setattr(f"redrive.outbox.stores.{module}.BATCH_BYTES", 2000)
    await add(store, outbox, *(key * 1000 for key in "abcd"))
    assert [event.key for event in await outbox.events("ready")] == [b"a", b"b"]
