"""Each checker catches an engine that is broken on purpose."""

import asyncio

import pytest

import redrive.app
from redrive.brokers.shared import suspicion
from redrive.consumer import Consumer
from redrive.engine import engine, recovery
from redrive.engine.circuits import Circuits
from redrive.engine.handoffs import HandOffs
from redrive.engine.lanes import Lanes
from redrive.engine.parking.parked import ParkedLanes
from redrive.engine.parking.waits import Waits
from redrive.engine.quarantine import Quarantine
from redrive.engine.ready import ReadyQueue
from redrive.engine.recovery import Recovery
from redrive.engine.scheduler import Scheduler
from redrive.engine.tries import Try
from redrive.testing.memory.receiver import MemoryReceiver
from tests.simulation.run import simulate


def before(patch, owner, name, action):
    original = getattr(owner, name)

    def replacement(*arguments, **options):
        action(*arguments)
        return original(*arguments, **options)

    patch(owner, name, replacement)


async def at_once(*_):
    pass


def commit_too_early(patch):
    take = Scheduler.take

    def take_and_settle(self):
        if delivery := take(self):
            self._parked._feed.settle([delivery])
        return delivery

    patch(Scheduler, "take", take_and_settle)


def skip_the_handlers_confirm(patch):
    patch(Try, "confirm_publishes", at_once)


def skip_the_copys_confirm(patch):
    async def send_and_hope(self, *copy):
        await asyncio.gather(self._feed.forward(*copy), return_exceptions=True)

    patch(HandOffs, "_forward", send_and_hope)


def ignore_the_key(patch):
    patch(Consumer, "lane_finder", lambda _: lambda _: None)


def free_the_key_during_a_backoff(patch):
    def free(self, delivery, *_):
        self._scheduler._lanes.advance(delivery)
        delivery.lane = None

    before(patch, Recovery, "_retry_in_place", free)


def hand_over_while_running(patch):
    patch(engine, "drain", at_once)


def take_a_keys_latest_first(patch):
    before(patch, Lanes, "advance", lambda self, head: (queue := self._behind.get(head.lane)) and queue.reverse())


def block_the_whole_partition(patch):
    patch(Consumer, "lane_finder", lambda _: lambda delivery: delivery.shard)


def keep_the_worker_during_a_backoff(patch):
    take = Scheduler.take

    def take_unless_one_waits(self):
        return None if self._backing_off else take(self)

    patch(Scheduler, "take", take_unless_one_waits)


def stop_fetching_during_a_backoff(patch):
    has_room = Scheduler._has_room
    patch(Scheduler, "_has_room", lambda self: has_room(self) and not self.held)


def charge_during_an_outage(patch):
    patch(Recovery, "_is_free", lambda *_: False)


def count_successes_that_bypass_the_guard(patch):
    patch(Circuits, "proven", lambda self, _: self._scheduler._outages.proven)


def never_pause(patch):
    patch(ReadyQueue, "pause", lambda *_: None)


def never_charge(patch):
    patch(Recovery, "_is_free", lambda _, delivery, verdict, record: verdict.pause is not None)


def never_convict(patch):
    patch(suspicion, "MAX_CRASHES", 40)


def blame_the_neighbours(patch):
    patch(Quarantine, "add", lambda *_: None)


def let_a_letter_be_overtaken(patch):
    patch(ParkedLanes, "would_block", lambda *_: False)


def let_new_messages_pass_the_parked(patch):
    divert = ParkedLanes.divert

    def only_while_blocked(self, delivery):
        return any(lane.blocker and lane.id == delivery.key for lane in self.lanes()) and divert(self, delivery)

    patch(ParkedLanes, "divert", only_while_blocked)


def forget_blocks_in_a_restart(patch):
    before(patch, Waits, "add", lambda _, lot, lane: lane.stored and setattr(lane, "blocker", None))


def never_free_a_key(patch):
    patch(ParkedLanes, "letter_finished", lambda *_: None)


def drop_a_header(patch):
    before(patch, HandOffs, "start", lambda _, delivery, *__: setattr(delivery, "headers", delivery.headers[:2]))


def lose_the_cause(patch):
    patch(recovery, "trace_of", lambda *_: "")


def do_not_redact(patch):
    patch(redrive.app, "redactor", lambda _: str)


def leave_without_committing(patch):
    before(patch, MemoryReceiver, "close", lambda self: [shard.settled.clear() for shard in self._shards])


@pytest.mark.parametrize(
    ("damage", "checker"),
    [
        (commit_too_early, "nothing_is_lost"),
        (skip_the_handlers_confirm, "nothing_is_lost"),
        (skip_the_copys_confirm, "nothing_is_lost"),
        (ignore_the_key, "keys_keep_their_order"),
        (free_the_key_during_a_backoff, "keys_keep_their_order"),
        (hand_over_while_running, "keys_keep_their_order"),
        (take_a_keys_latest_first, "keys_keep_their_order"),
        (let_a_letter_be_overtaken, "a_key_keeps_its_order_through_replay"),
        (let_new_messages_pass_the_parked, "a_key_keeps_its_order_through_replay"),
        (forget_blocks_in_a_restart, "a_key_keeps_its_order_through_replay"),
        (never_free_a_key, "nothing_is_lost"),
        (block_the_whole_partition, "a_failing_key_blocks_only_itself"),
        (keep_the_worker_during_a_backoff, "a_failing_key_blocks_only_itself"),
        (stop_fetching_during_a_backoff, "a_failing_key_blocks_only_itself"),
        (charge_during_an_outage, "an_outage_is_not_the_messages_fault"),
        (count_successes_that_bypass_the_guard, "an_outage_is_not_the_messages_fault"),
        (never_pause, "an_outage_is_not_the_messages_fault"),
        (never_charge, "every_other_failure_ends"),
        (never_convict, "every_other_failure_ends"),
        (blame_the_neighbours, "every_other_failure_ends"),
        (drop_a_header, "a_dead_letter_can_be_understood_and_sent_again"),
        (lose_the_cause, "a_dead_letter_can_be_understood_and_sent_again"),
        (do_not_redact, "nothing_leaks"),
        (leave_without_committing, "a_clean_stop_repeats_nothing"),
    ],
)
def test_a_broken_engine_is_caught_with_its_seed(monkeypatch, damage, checker):
    damage(monkeypatch.setattr)
    reports = ((seed, simulate(seed)[1]) for seed in range(100))
    seed, report = next(((seed, report) for seed, report in reports if f"  {checker}: " in report), (None, ""))
    assert report.endswith(f"Reproduce it with: uv run python -m tests.simulation --seed {seed} --trace")
    monkeypatch.undo()
    assert not simulate(seed)[1]
