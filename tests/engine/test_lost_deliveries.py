"""A broker that leases single messages takes some back, in each state that they can be in. The rest go on."""

import asyncio
import threading
import uuid
from collections import defaultdict

import pytest

from redrive import App, DeadLetter, Message, Policy, Retry, RetryLater, Rule, Unavailable
from redrive.brokers.port import TransportSettings
from redrive.brokers.records import Record
from redrive.brokers.shared.broker import Broker
from redrive.clock import Clock
from redrive.testing import MemoryServer
from tests.scenarios.outside.leasebox import SERVERS, LeaseboxTransport
from tests.scenarios.waiting import DEADLINE, until


class Rig:
    """An app on the stand-in for SQS. A message is named by its key and a number, as in "a1"."""

    def __init__(self):
        self.app = App("app")
        self.url = f"leasebox://{uuid.uuid4().hex}"
        self.server = SERVERS[self.url]
        # What happened to each try, as in "a1 began".
        self.seen = []
        self.attempts = defaultdict(list)
        self.gate = asyncio.Event()
        # What each message's tries do in turn: raise an error, or "wait" for the gate. Later tries succeed.
        self.script = {}

    def running(self, *rules, handler=None, **settings):
        self.app.consumer("in", policy=Policy(*rules), park_for=0, **settings)(handler or self.handle)
        self.runtime = self.app.runtime_on(self.connect, Clock())
        return self.runtime

    def connect(self, health):
        keeper = MemoryServer().connect(health).transport
        settings = TransportSettings(self.url, {}, health, Clock(), state=keeper.store)
        return Broker(LeaseboxTransport(settings), settings, keeper)

    async def handle(self, name: str, message: Message):
        self.seen.append(f"{name} began")
        self.attempts[name].append(message.attempt)
        if steps := self.script.get(name):
            if (step := steps.pop(0)) != "wait":
                raise step
            try:
                await self.gate.wait()
            except asyncio.CancelledError:
                self.seen.append(f"{name} cancelled")
                raise
        self.seen.append(f"{name} succeeded")

    def publish(self, *names):
        for name in names:
            self.server.put("in", Record(name.encode(), name[:1].encode()))

    async def expire(self, name):
        await self.server.expire(lambda delivery: delivery.body == name.encode())

    def of(self, key):
        return [event for event in self.seen if event.startswith(key)]

    def letters(self):
        return [stored.record.body for stored in self.server.queues["in.app.error"].values()]

    async def finish(self):
        """Lets all work end, and checks that the engine's counts have come back to nothing."""
        self.gate.set()
        await asyncio.wait_for(self.runtime.until_idle(), DEADLINE)
        look_ahead = self.runtime.engines[0].look_ahead
        assert (look_ahead.count, look_ahead.size, look_ahead.paused) == (0, 0, {})
        assert {(shard.held_count, shard.held_size) for shard in look_ahead.shards} == {(0, 0)}
        assert (self.runtime.held(), self.runtime.problems()) == ([], [])


@pytest.fixture
def rig():
    return Rig()


STRICT = Rule(Exception, DeadLetter())


async def test_a_running_message_is_cancelled_and_comes_again_before_its_keys_next(rig):
    rig.script = {"a1": ["wait"], "b1": ["wait"]}
    async with rig.running(STRICT):
        rig.publish("a1", "a2", "b1")
        await until(lambda: len(rig.seen) == 2)
        await rig.expire("a1")
        assert "a1 cancelled" in rig.seen
        await rig.finish()
    assert rig.of("a") == ["a1 began", "a1 cancelled", "a1 began", "a1 succeeded", "a2 began", "a2 succeeded"]
    assert rig.of("b") == ["b1 began", "b1 succeeded"]
    assert (rig.attempts["a1"], rig.letters()) == ([1, 1], [])


@pytest.mark.parametrize("lost", ["a2", "b1"], ids=["behind its key", "waiting for a worker"])
async def test_a_waiting_message_runs_once_and_the_running_one_is_left_alone(rig, lost):
    rig.script = {"a1": ["wait"]}
    async with rig.running(STRICT, concurrency=1):
        rig.publish("a1", "a2", "a3", "b1", "b2")
        await until(lambda: rig.seen)
        await rig.expire(lost)
        await rig.finish()
    assert rig.attempts == {name: [1] for name in ("a1", "a2", "a3", "b1", "b2")}
    assert (rig.of("a"), rig.of("b")) == (sorted(rig.of("a")), sorted(rig.of("b")))


async def test_a_message_in_backoff_is_no_longer_held(rig):
    rig.script = {"a1": [KeyError], "b1": [KeyError]}
    async with rig.running(Rule(KeyError, Retry(1, 3600))) as runtime:
        rig.publish("a1", "a2", "b1")
        await until(lambda: len(runtime.held()) == 2)
        await rig.expire("a1")
        assert len(runtime.held()) == 1
        await rig.expire("b1")
        await rig.finish()
    assert rig.of("a") == ["a1 began", "a1 began", "a1 succeeded", "a2 began", "a2 succeeded"]


async def test_a_message_whose_copy_is_refused_is_let_go_and_its_problem_ends(rig):
    rig.script = {"a1": [KeyError]}
    async with rig.running(STRICT) as runtime:
        rig.server.refused.add("in.app.error")
        rig.publish("a1", "a2")
        await until(runtime.problems)
        await rig.expire("a1")
        await rig.finish()
    assert rig.of("a") == ["a1 began", "a1 began", "a1 succeeded", "a2 began", "a2 succeeded"]


@pytest.mark.parametrize("confirmed", [True, False])
async def test_a_message_whose_copy_is_on_its_way_is_not_settled_on_its_old_lease(rig, confirmed):
    """The stand-in raises if it is asked to settle a delivery whose lease has ended."""
    rig.script, errors, sent = {"a1": [KeyError]}, [], []
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda _, context: errors.append(context))
    async with rig.running(STRICT) as runtime:
        runtime.broker.transport.forward = lambda *_: sent.append(loop.create_future()) or sent[-1]
        rig.publish("a1", "a2")
        await until(lambda: sent)
        if confirmed:
            loop.call_soon(sent[0].set_result, None)
        await rig.expire("a1")
        await rig.finish()
    assert (rig.of("a"), errors) == (["a1 began", "a1 began", "a1 succeeded", "a2 began", "a2 succeeded"], [])


async def test_a_retry_that_is_not_yet_due_still_runs_once_and_not_early(rig):
    rig.script = {"a1": [Unavailable(retry_after=1)]}
    async with rig.running(Rule(Unavailable, RetryLater(1, 0))) as runtime:
        began = runtime.clock.now()
        rig.publish("a1")
        await until(lambda: any(stored.holder for stored in rig.server.queues["in.app.retry"].values()) or rig.seen[2:])
        await rig.expire("a1")
        await until(lambda: "a1 succeeded" in rig.seen)
        assert runtime.clock.now() - began >= 0.99
        await rig.finish()
    assert rig.attempts["a1"] == [1, 2]


async def test_a_thread_keeps_its_key_until_it_ends(rig):
    unstuck = threading.Event()

    def handle(name: str):
        rig.seen.append(f"{name} began")
        if name == "a1":
            unstuck.wait(DEADLINE)
        rig.seen.append(f"{name} ended")

    async with rig.running(STRICT, handler=handle):
        rig.publish("a1")
        await until(lambda: rig.seen)
        await rig.expire("a1")
        # This one is fetched after the second delivery of the first.
        rig.publish("b1")
        await until(lambda: "b1 ended" in rig.seen)
        unstuck.set()
        await rig.finish()
    assert rig.of("a") == ["a1 began", "a1 ended"] * 2


async def test_losing_the_message_that_paused_the_app_ends_the_pause(rig):
    rig.script = {"a1": [ConnectionRefusedError] * 1000}
    async with rig.running() as runtime:
        rig.publish("a1")
        await until(runtime.problems)
        # Another member takes it and finishes it.
        rig.server.queues["in.app.source"].clear()
        await rig.expire("a1")
        await rig.finish()


async def test_a_full_look_ahead_that_is_lost_makes_room_again(rig):
    rig.script, names = {"a00": ["wait"]}, [f"a{number:02}" for number in range(30)]
    async with rig.running(STRICT, max_messages=8) as runtime:
        rig.publish(*names)
        await until(lambda: rig.seen and runtime.engines[0].look_ahead.paused)
        await rig.expire("a00")
        await rig.finish()
    assert [event[:3] for event in rig.seen if event.endswith("succeeded")] == names


async def test_a_message_that_is_lost_again_and_again_runs_alone_and_can_be_lost_then_too(rig):
    rig.script = {"a1": ["wait"] * 3}
    async with rig.running(STRICT):
        rig.publish("a1")
        for count in (1, 2, 3):
            await until(lambda count=count: len(rig.attempts["a1"]) == count)
            await rig.expire("a1")
        rig.publish("b1")
        await rig.finish()
    assert (rig.attempts, rig.letters()) == ({"a1": [1] * 4, "b1": [1]}, [])


async def test_a_lease_that_runs_out_during_a_shutdown_takes_no_other_messages_grace(rig):
    async def expire_one():
        await until(lambda: rig.runtime.state == "stopping")
        await rig.expire("a1")
        rig.gate.set()

    rig.script = {"a1": ["wait"], "b1": ["wait"]}
    async with rig.running(STRICT):
        rig.publish("a1", "b1")
        await until(lambda: len(rig.seen) == 2)
        expiring = asyncio.create_task(expire_one())
    await expiring
    assert (rig.of("a"), rig.of("b")) == (["a1 began", "a1 cancelled"], ["b1 began", "b1 succeeded"])
    assert [stored.record.body for stored in rig.server.queues["in.app.source"].values()] == [b"a1"]
