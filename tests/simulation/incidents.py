"""Seeded mixes of failures that many messages share, under default settings, and a checker for each harm."""

import asyncio
import json
import random
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from redrive import App
from redrive.clock import Clock
from redrive.guard import Breaker, Guard
from redrive.testing import Kit, NeverIdle

KINDS = ("bad release", "unfamiliar outage", "outage", "tenant down", "undecodable run", "overload")
BRAKE = 100
CONCURRENCY = 64
TENANTS = 4
# Keys and messages a second for each process. With few of either, the ladder for a bug ends before a hundred can fail.
BUSY = (400, 120)
SHAPES = (BUSY, BUSY, (400, 20), (40, 120))
# The time from one incident's end to the next one's beginning.
CALM = 12
# What an overloaded dependency serves at once, and how long a call takes.
CAPACITY, TAKES = 30, 0.05


class Unfamiliar(Exception):
    pass


@dataclass
class Incident:
    kind: str
    begins: float
    ends: float


@dataclass
class Sent:
    at: float
    key: str
    is_decodable: bool

    @property
    def tenant(self):
        return self.key.partition("/")[0]


class Run:
    """Steady traffic through some incidents, run to the end on the real engine. `restarts` are kills and deploys."""

    def __init__(self, incidents, *, members=1, guard=None, restarts=(), shape=BUSY, seed=0):
        self.incidents, self.members, self.guard, self.restarts = incidents, members, guard, restarts
        self.keys_each, self.per_second_each = shape
        self._draw = random.Random(seed)
        self.sent, self.handled_at, self.failed_calls, self.stall = [], {}, [], None
        self._callers = 0
        with Kit(self._build_app(), members=self.members, partitions=2 * self.members, seed=seed) as self.kit:
            self._run(self.incidents[-1].ends + 3)

    def __str__(self):
        each = f"{self.keys_each} keys and {self.per_second_each} a second each"
        return f"{self.incidents}, {self.restarts}, {self.members} members with {each}, guard {self.guard}"

    def kind_at(self, at):
        return next((each.kind for each in self.incidents if each.begins <= at < each.ends), None)

    def restarts_in(self, incident):
        return sum(incident.begins <= at < incident.ends for at, _ in self.restarts)

    def _build_app(self):
        app = App("app")
        clock = Clock(lambda: self.kit.clock.now(), lambda: self.kit.clock.wall(), lambda: self.kit.clock.chance())
        hooks = Guard("hooks", breaker=Breaker() if self.guard == "per with breaker" else None, clock=clock)

        @app.consumer("in")
        async def handle(number: int):
            if self.kind_at(self.kit.now) == "bad release":
                self.failed_calls.append(self.kit.now)
                raise KeyError("price")
            tenant = self.sent[number].tenant
            await (hooks.per(tenant)(self._dependency) if self.guard else self._dependency)(tenant)
            self.handled_at.setdefault(number, self.kit.now)

        return app

    async def _dependency(self, tenant):
        kind = self.kind_at(self.kit.now)
        if kind in ("outage", "unfamiliar outage") or (kind == "tenant down" and tenant == "0"):
            self.failed_calls.append(self.kit.now)
            raise Unfamiliar if kind == "unfamiliar outage" else ConnectionRefusedError
        self._callers += 1
        try:
            is_overloaded = kind == "overload" and self._callers > CAPACITY
            await asyncio.sleep(6 * TAKES if is_overloaded else TAKES)
        finally:
            self._callers -= 1
        if is_overloaded:
            self.failed_calls.append(self.kit.now)
            raise TimeoutError

    def _run(self, seconds):
        kit = self.kit
        kit.server.latency = partial(self._draw.uniform, 0, 0.005)
        kit.server.commit_interval = self._draw.choice([0.01, 0.1, 2])
        for turn in range(int(seconds * 10)):
            kit.after(turn / 10, partial(self._publish, self.per_second_each * self.members // 10))
        for incident in self.incidents:
            if incident.kind == "overload":
                kit.after(incident.begins, partial(self._publish, 600))
        for at, how in self.restarts:
            kit.after(at, partial(self._restart, how))
        kit.run_for(seconds)
        try:
            # Bad messages are set aside only as good ones succeed, so some traffic goes on.
            for _ in range(400):
                if not kit.server.groups["in", "app"].backlog:
                    break
                self._publish(2 * self.members)
                kit.run_for(1)
            kit.run_until_idle(limit=600)
        except NeverIdle as stall:
            self.stall = str(stall)
        self.letters = [json.loads(letter.body) for letter in kit.dead_letters()]
        self.set_aside_at = [each.at for each in kit.published("in.app.invalid")]

    def _publish(self, count):
        is_decodable = self.kind_at(self.kit.now) != "undecodable run"
        for number in range(len(self.sent), len(self.sent) + count):
            # An undecodable message has a key of its own, since it would park the later ones.
            key = f"{number % TENANTS}/{number % (self.keys_each * self.members) if is_decodable else -number}"
            self.sent.append(Sent(self.kit.now, key, is_decodable))
            self.kit.publish("in", number if is_decodable else [number], key=key)

    def _restart(self, how):
        member = self._draw.choice(self.kit.members)
        if how == "kill":
            return member.kill()
        member.stop()
        return self.kit.start_member()


def only_bad_messages_are_dead_letters(run):
    if wrong := [body for body in run.letters if isinstance(body, int)]:
        yield f"{len(wrong)} healthy messages are dead letters"
    for incident in run.incidents:
        set_aside = sum(incident.begins <= at < incident.ends for at in run.set_aside_at)
        # Each process has its own brake, and a success that was still running starts its count again.
        if incident.kind == "undecodable run" and set_aside > BRAKE * (run.members + run.restarts_in(incident) + 0.5):
            yield f"{set_aside} undecodable messages were set aside in a row"


def work_resumes_with_no_operator(run):
    if run.stall:
        yield run.stall
    dead = {body if isinstance(body, int) else body[0] for body in run.letters}
    if left := set(range(len(run.sent))) - dead - set(run.handled_at):
        yield f"{len(left)} messages never ended"


def each_key_keeps_its_order(run):
    handled = defaultdict(list)
    for number in run.handled_at:
        handled[run.sent[number].key].append(number)
    for key, numbers in handled.items():
        if numbers != sorted(numbers):
            yield f"{key} ran as {numbers}"


def healthy_messages_are_not_held_up(run):
    for incident in run.incidents:
        # A restart has its own delay, and an earlier incident may still hold some keys.
        if incident.kind == "tenant down" and not run.restarts_in(incident):
            delays = sorted(
                run.handled_at.get(number, float("inf")) - sent.at
                for number, sent in enumerate(run.sent)
                if sent.tenant != "0" and incident.begins <= sent.at < incident.ends
            )
            if (p99 := delays[len(delays) * 99 // 100]) > 1:
                yield f"While one tenant was down, the others' p99 delay was {p99:.1f} s"
    for incident in run.incidents:
        later = [at for at in run.handled_at.values() if at >= incident.ends]
        if (wait := min(later, default=float("inf")) - incident.ends) > 10:
            yield f"Nothing succeeded for {wait:.0f} s after the {incident.kind}"


def a_failing_dependency_is_spared(run):
    for incident in run.incidents:
        calls = sum(incident.begins <= at < incident.ends for at in run.failed_calls)
        # What one process may make until it notices. Until the brake is on, its messages are retried too.
        each = {"bad release": 4 * BRAKE, "unfamiliar outage": 4 * BRAKE, "outage": CONCURRENCY}.get(incident.kind)
        if incident.kind == "tenant down" and run.guard:
            each = CONCURRENCY
        if incident.kind == "overload":
            each = 5 * CONCURRENCY
        if incident.kind == "tenant down" and run.guard == "per with breaker":
            # A breaker opens only once its window holds as many failures as successes.
            since = incident.begins - Breaker().window
            calls -= sum(since <= at < incident.ends and run.sent[n].tenant == "0" for n, at in run.handled_at.items())
        if each and calls > each * (run.members + run.restarts_in(incident)):
            yield f"The {incident.kind} met {calls} calls"


CHECKERS = [
    only_bad_messages_are_dead_letters,
    work_resumes_with_no_operator,
    each_key_keeps_its_order,
    healthy_messages_are_not_held_up,
    a_failing_dependency_is_spared,
]


def seeded_run(seed):
    draw = random.Random(seed)
    members, guard = draw.choice([1, 1, 2, 3]), draw.choice([None, "per", "per with breaker"])
    incidents, at = [], 1
    for kind in draw.sample(KINDS, 2):
        incidents.append(Incident(kind, at, at + draw.uniform(4, 10)))
        at = incidents[-1].ends + CALM
    struck = [incident for incident in incidents if draw.random() < 0.5]
    restarts = [(draw.uniform(each.begins + 2, each.ends), draw.choice(["kill", "deploy"])) for each in struck]
    return Run(incidents, members=members, guard=guard, restarts=restarts, shape=draw.choice(SHAPES), seed=seed)


def breaches(seed):
    run = seeded_run(seed)
    return [f"Seed {seed}, {check.__name__}: {text}. {run}" for check in CHECKERS for text in list(check(run))[:3]]
