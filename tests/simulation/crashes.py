"""Seeded incidents that end processes, under the default policy, and a checker for each."""

import asyncio
import random
from contextlib import contextmanager

from redrive import App
from redrive.telemetry.events import Noted
from redrive.testing import Kit, block_on, kill_process

MOST_ALONE = 16
MOST_SLOWDOWN = 1.2
MOST_RESTARTS = 8


@contextmanager
def _running(seed, handler, count, *, members=1, **settings):
    draw = random.Random(seed)
    app = App("app")
    app.consumer("in", **settings)(handler)
    with Kit(app, members=members, partitions=draw.randint(1, 4), seed=seed) as kit:
        kit.server.latency = lambda: draw.uniform(0, 0.01)
        kit.server.commit_interval = draw.choice([0.01, 0.1, 2])
        for number in range(count):
            kit.publish("in", number, key=str(number))
        yield kit


def _successes(kit):
    return [found for found in kit.tries if found.outcome == "succeeded"]


def _letters(kit):
    return [(int(letter.body), letter.failure.error_type) for letter in kit.dead_letters()]


def a_hanging_dependency_is_no_messages_fault(seed):
    draw = random.Random(seed)
    count, begins, lasts = draw.randint(1, 30), draw.choice([0, 0.5]), draw.choice([1, 3]) * 3600

    async def call():
        await asyncio.sleep(draw.random())
        if begins <= kit.now < lasts:
            await asyncio.Event().wait()

    def handle(number: int):
        block_on(call())

    with _running(seed, handle, count, members=draw.randint(1, 2), concurrency=draw.choice([1, 4, 64])) as kit:
        kit.run_until_idle()
        if letters := _letters(kit):
            yield f"A hanging dependency made dead letters: {letters}"


def kills_while_every_call_hangs_are_no_messages_fault(seed):
    draw = random.Random(seed)
    is_down = True

    async def handle(number: int):
        if is_down:
            await asyncio.Event().wait()

    with _running(seed, handle, 20, concurrency=draw.choice([1, 4, 64])) as kit:
        for _ in range(draw.randint(6, 15)):
            tries = len(kit.tries)
            while len(kit.tries) == tries:
                kit.run_for(1)
            kit.run_for(draw.choice([0.5, 10]))
            kit.members[0].kill()
        is_down = False
        kit.run_until_idle()
        if letters := _letters(kit):
            yield f"Kills from outside made dead letters: {letters}"


def a_message_that_hangs_its_thread_ends(seed):
    draw = random.Random(seed)
    hangers = draw.sample(range(20), draw.randint(1, 3))

    def handle(number: int):
        block_on(asyncio.Event().wait() if number in hangers else asyncio.sleep(0.1))

    with _running(seed, handle, 20, concurrency=draw.choice([1, 4, 64])) as kit:
        for _ in range(150):
            kit.publish("in", -1)
            kit.run_for(60)
        if sorted(_letters(kit)) != [(number, "Crashed") for number in sorted(hangers)]:
            yield f"{hangers} hang their threads, but the dead letters are {_letters(kit)}"


def kills_from_outside_cost_little(seed):
    draw = random.Random(seed)
    count, takes = draw.choice([600, 1000]), draw.choice([0.5, 2])

    async def handle(number: int):
        await asyncio.sleep(takes)

    with _running(seed, handle, count) as kit:
        for _ in range(2):
            goal = len(_successes(kit)) + draw.randint(1, 100)
            kit.run_for(0.01)
            while len(_successes(kit)) < goal:
                kit.run_for(takes / 3)
            kit.members[0].kill()
        before = len(kit.tries)
        kit.run_until_idle()
        tries, notes = kit.tries[before:], [event.text for _, event in kit.events if isinstance(event, Noted)]
    gaps = [(0, *(found.ended_at for found in tries)), tries, (*(found.at for found in tries[1:]), kit.now)]
    alone = sum(last <= found.at and found.ended_at <= following for last, found, following in zip(*gaps, strict=False))
    took, ideal = tries[-1].ended_at - tries[0].at, -(-len(tries) // 64) * takes
    if alone > MOST_ALONE:
        yield f"{alone} healthy messages ran alone"
    if took > MOST_SLOWDOWN * ideal:
        yield f"A backlog of {ideal} s took {took} s"
    if not any("two unclean ends" in text for text in notes):
        yield "The suspicion was not logged"


def a_killer_is_found_wherever_it_lies(seed):
    draw = random.Random(seed)
    killer, fuse = draw.randrange(500), draw.choice([0, 0.05, 3])

    async def handle(number: int):
        await asyncio.sleep(fuse if number == killer else draw.uniform(0, 0.2))
        if number == killer:
            await kill_process()

    with _running(seed, handle, 500, members=draw.randint(1, 3), concurrency=draw.choice([1, 4, 64])) as kit:
        kit.run_until_idle()
        if _letters(kit) != [(killer, "Crashed")]:
            yield f"#{killer} kills, but the dead letters are {_letters(kit)}"
        if len(kit.ended) > MOST_RESTARTS:
            yield f"Finding #{killer} took {len(kit.ended)} restarts"


CHECKERS = [
    a_hanging_dependency_is_no_messages_fault,
    kills_while_every_call_hangs_are_no_messages_fault,
    a_message_that_hangs_its_thread_ends,
    kills_from_outside_cost_little,
    a_killer_is_found_wherever_it_lies,
]
