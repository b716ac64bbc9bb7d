"""Runs a schedule on the real engine, and keeps what the checkers need."""

import asyncio
import json
import logging
import random
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial

import msgspec

from redrive import App, Backoff, BatchFailed, Message, Pause, Policy, Retry, RetryLater, Rule, Skip, Unavailable
from redrive.brokers.shared.parking.formats import decode_chunk
from redrive.clock import Clock
from redrive.guard import Breaker, Guard
from redrive.testing import Kit, NeverIdle, kill_process
from tests.simulation.schedule import BUSY_PERIOD, COSTS, SECRET, Planned

POISON_TRIES = 4
# Longer than all of a schedule's faults together.
_PAUSE_LIMIT = 300
_LEAK = f"GET https://bob:{SECRET}@db.test/cards?token={SECRET} failed"


class Body(msgspec.Struct):
    id: int
    card: list[str]


def id_of(message):
    return json.loads(message.body)["id"]


class _Lot(dict):
    def __init__(self, on_chunk):
        self._on_chunk = on_chunk

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        if value:
            self._on_chunk(decode_chunk(value, None))


class World:
    def __init__(self, schedule):
        self.schedule = schedule
        self.messages = []
        self.log = []
        # When each message was committed in the source, and when and where the dependency was called in vain.
        self.commits = []
        self.failed_calls = []
        self.stall = None
        # The messages that an operator has mended, discarded, and let their keys overtake.
        self.mended, self.discarded, self.overtaken = set(), set(), set()
        self._letters = {}
        self._down_until = 0
        # When each message was first stored in a parking lot.
        self.parked_at = {}
        self.times_parked = Counter()
        with (
            _capturing(self.log),
            Kit(
                self._build_app(), members=schedule.members, partitions=schedule.partitions, seed=schedule.seed
            ) as self.kit,
        ):
            self._run()

    def _build_app(self):
        schedule = self.schedule
        app = self._app = App("app", grace=schedule.grace)
        # The ladder has no rung to spare, so any wrong charge makes a healthy message a dead letter.
        rungs = max(sum(COSTS.get(fault.kind, 0) for fault in schedule.faults), 1)
        policy = Policy(
            Rule(Unavailable, Pause(limit=_PAUSE_LIMIT if schedule.can_be_blocked else None), Retry(rungs, 0.2)),
            Rule(ZeroDivisionError, Retry(1, 0.1)),
            Rule(EOFError, Retry(None, 3)),
            Rule(KeyError, RetryLater(2, Backoff(1, factor=5))),
            Rule(ValueError, Retry(POISON_TRIES - 2, Backoff(0.3)), RetryLater(1, 2)),
        )
        call = self._dependency
        if schedule.guard:
            clock = Clock(lambda: self.kit.clock.now(), lambda: self.kit.clock.wall(), lambda: self.kit.clock.chance())
            breaker = Breaker(minimum_calls=4) if schedule.guard == "breaker" else None
            call = Guard("db", timeout=None, breaker=breaker, clock=clock)(call)
        limits = {"concurrency": schedule.concurrency, "max_messages": schedule.max_messages, "timeout": 3}

        async def handle(body: Body, message: Message):
            planned = self.messages[body.id]
            kind = "healthy" if body.id in self.mended else planned.kind
            if planned.takes:
                await asyncio.sleep(planned.takes)
            await _misbehave(kind, message.attempt)
            if planned.calls_dependency or kind == "sick":
                await call(kind)
            confirmation = app.publish("out", {"id": body.id}, key=message.key)
            await confirmation if planned.awaits_publish else confirmation.close()

        async def handle_batch(bodies: list[Body], messages: list[Message]):
            await self._write_batch(bodies, messages, call)

        settings = {"policy": policy, "order": schedule.order, "park_for": schedule.park_for, "batch": schedule.batch}
        app.consumer("in", **settings, **limits)(handle_batch if schedule.batch else handle)

        @app.consumer("in", group="audit")
        async def audit(body: bytes):
            await asyncio.sleep(0.01)

        return app

    async def _write_batch(self, bodies, messages, call):
        rows = [self.messages[body.id] for body in bodies]
        if takes := max(row.takes for row in rows):
            await asyncio.sleep(takes)
        errors = await self._check_rows(rows, messages, call)
        # The write is atomic, since nothing is awaited in it.
        for place, row in enumerate(rows):
            if place not in errors:
                self.kit.publish("out", {"id": row.id}, key=row.key)
        if errors:
            raise BatchFailed(errors)

    async def _check_rows(self, rows, messages, call):
        """The errors to name. A row behind a failed one of its lane is named too, since it must not be written."""
        errors, failed_lanes = {}, {}
        kinds = ["healthy" if row.id in self.mended else row.kind for row in rows]
        for place, (row, kind, message) in enumerate(zip(rows, kinds, messages, strict=True)):
            lane = self._partition_of(row) if self.schedule.order == "partition" else row.key
            if lane is not None and lane in failed_lanes:
                errors[place] = failed_lanes[lane]
                continue
            try:
                await _misbehave(kind, message.attempt)
                if kind == "sick":
                    await call(kind)
            except Skip as skip:
                errors[place] = skip
            except Exception as error:
                if not self.schedule.names_failures:
                    raise
                errors[place] = failed_lanes[lane] = error
        if any(row.calls_dependency for place, row in enumerate(rows) if place not in errors):
            await call("healthy")
        return errors

    def _partition_of(self, planned):
        logs = self.kit.server.topics["in"].partitions
        return next(number for number, log in enumerate(logs) if any(each.body == planned.body for each in log))

    async def _dependency(self, kind):
        if self.kit.now < self._down_until:
            self.failed_calls.append(self.kit.now)
        elif kind != "sick":
            return
        raise ConnectionError(_LEAK)

    def _run(self):
        kit, schedule = self.kit, self.schedule
        kit.server.latency = partial(random.Random(schedule.seed).uniform, 0, schedule.latency)
        kit.server.commit_interval = schedule.commit_interval
        kit.server.confirm_timeout = 1
        for progress in kit.server.groups["in", "app"].progress[: schedule.partitions]:
            progress.finish = partial(self._committed, progress, progress.finish)
            progress.lot = _Lot(self._parked)
        for at in sorted({planned.at for planned in schedule.messages}):
            kit.after(at, partial(self._publish, *(found for found in schedule.messages if found.at == at)))
        for fault in schedule.faults:
            kit.after(fault.at, partial(self._strike, fault))
        kit.run_for(max(BUSY_PERIOD, *(fault.at + fault.duration for fault in schedule.faults)) + 1)
        # Each replay frees a key, whose parked messages may then fail too.
        while True:
            if not schedule.can_be_blocked:
                self._trickle()
            self._settle()
            if self.stall or not (letters := self._new_letters()):
                break
            self._mend(letters)
        self.still_parked = kit.parked()
        self.letters = list(self._letters.values())
        self.ended = list(kit.ended)
        self.tries = [found for found in kit.tries if found.group == "app"]
        self.outputs = kit.published("out")

    def _new_letters(self):
        letters = self.kit.dead_letters()
        self._letters |= {letter.id: letter for letter in letters}
        return letters

    def _mend(self, letters):
        """Replays those that can be mended, and discards the rest."""
        for letter in letters:
            garbled = self._kind_of(letter) == "garbled"
            (self.discarded if garbled else self.mended).add(id_of(letter))
            (self.kit.discard if garbled else self.kit.replay)(letter)

    def _kind_of(self, letter):
        return self.messages[id_of(letter)].kind

    def _parking(self):
        return self.kit.server.parking(self._app.consumers[0].subscription)

    def _parked(self, deliveries):
        for delivery in deliveries:
            self.parked_at.setdefault(id_of(delivery), self.kit.now)
            self.times_parked[id_of(delivery)] += 1

    def _settle(self):
        try:
            self.kit.run_until_idle(limit=20 * _PAUSE_LIMIT, max_tries=10_000)
        except NeverIdle as stall:
            self.stall = str(stall)

    def _publish(self, *messages):
        for planned in messages:
            self.messages.append(planned)
            self.kit.publish("in", planned.body, key=planned.key, headers=planned.headers)

    def _trickle(self):
        """A message that fails as an outage does uses up its tries only as others succeed."""
        for _ in range(300):
            if not (self.kit.server.groups["in", "app"].backlog or self._parking().returning):
                return
            for _ in range(self.schedule.partitions):
                self._publish(Planned(len(self.messages), self.kit.now, None, "healthy", 0))
            self.kit.run_for(5)

    def _committed(self, progress, finish, position):
        self.commits.append((id_of(progress.log[position]), self.kit.now))
        finish(position)

    def _strike(self, fault):
        """Each of these passes over the kinds of fault that are not its own."""
        self._act_on_letters(fault)
        self._strike_members(fault)
        self._strike_servers(fault)

    def _strike_members(self, fault):
        kit = self.kit
        running = [member for member in kit.members if member.runtime.state == "running"]
        member = running[fault.choice % len(running)] if running else None
        match fault.kind:
            case "kill" if member:
                member.kill()
            case "deploy" | "leave" if member:
                member.stop()
                kit.after(0 if fault.kind == "deploy" else fault.duration, kit.start_member)
            case "join":
                kit.start_member()
            case "disconnect" if member:
                member.disconnect(fault.duration)

    def _act_on_letters(self, fault):
        kit = self.kit
        letters = self._new_letters()[fault.choice % 2 :: 2]
        match fault.kind:
            case "replay":
                self._mend(letters)
            case "replay too soon" if buggy := [each for each in letters if self._kind_of(each) == "buggy"]:
                kit.replay(*buggy)
            case "discard" if letters:
                self.discarded.update(map(id_of, letters))
                kit.discard(*letters)
            case "release" if letters:
                self.overtaken.update(map(id_of, letters))
                kit.release(*letters)

    def _strike_servers(self, fault):
        kit = self.kit
        destination = [None, "out", "in.app.error", "in.app.retry", "in.app.parked"][fault.choice % 5]
        match fault.kind:
            case "outage":
                self._down_until = max(self._down_until, kit.now + fault.duration)
            case "refuse":
                kit.refuse_publishes(destination, duration=fault.duration)
            case "lose confirms":
                kit.lose_confirms(destination, duration=fault.duration)
            case "fail commits":
                kit.fail_commits(duration=fault.duration)
            case "broker down":
                kit.broker_down(fault.duration)

    def finished_at(self):
        """When each message first had its lasting effect: an output, a skip, or a copy at another destination."""
        times = defaultdict(list)
        for name, topic in self.kit.server.topics.items():
            for message in topic.messages if name != "in" and not name.endswith(".audit") else ():
                times[id_of(message)].append(message.at)
        for found in self.tries:
            if found.outcome == "skipped":
                times[id_of(found)].append(found.ended_at)
        return {number: min(found) for number, found in times.items()}

    def duplicates(self):
        """Outputs that were repeated, and dead letters that were."""
        first_letters = [letter for letter in self.letters if not self._is_replayed(letter)]
        return sum(len(found) - len(set(map(id_of, found))) for found in (self.outputs, first_letters))

    def _is_replayed(self, letter):
        name, _, number = letter.id.rpartition("@")
        return self.kit.server.topics[name].messages[int(number)].replayed

    def trace(self):
        """All that happened, in order of time."""
        lines = [
            (found.at, f"{found.member} {found.group} #{id_of(found)} {found.message} try {found.attempt}: "
             f"{found.outcome} at {found.ended_at}")
            for found in self.kit.tries
        ]  # fmt: skip
        lines += [(at, repr(event)) for at, event in self.kit.events]
        lines += [(at, f"#{number} committed") for number, at in self.commits]
        for name, topic in self.kit.server.topics.items():
            for message in topic.messages:
                what = "An entry" if name.endswith(".audit") else f"#{id_of(message)}"
                lines.append((message.at, f"{what} stored in {name}"))
        lines += [(at, f"#{number} parked") for number, at in self.parked_at.items()]
        return "\n".join(f"{at:9.3f} {text}" for at, text in sorted(lines, key=lambda line: line[0]))


async def _misbehave(kind, attempt):
    if kind == "poison" or (kind == "flaky" and attempt <= 2):
        raise ValueError(_LEAK)
    if kind == "deferred" and attempt <= 2:
        raise KeyError(_LEAK)
    if kind == "buggy":
        raise ZeroDivisionError(_LEAK)
    if kind == "slow" and attempt <= 3:
        raise EOFError(_LEAK)
    if kind == "skipped":
        raise Skip
    if kind == "hang":
        await asyncio.Event().wait()
    if kind == "killer":
        await kill_process()


@contextmanager
def _capturing(lines):
    logger, handler = logging.getLogger("redrive"), logging.Handler()
    handler.emit = lambda record: lines.append(f"{record.getMessage()} {getattr(record, 'fields', '')}")
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
