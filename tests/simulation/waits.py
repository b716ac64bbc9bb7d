"""Finds messages that waited for their first try although nothing that the promises allow was holding them up."""

import math
from collections import defaultdict

from redrive.telemetry.events import ProblemBegan, ProblemEnded
from tests.simulation.world import id_of

# After these, suspects may run alone, and a member may know less than the broker does.
_UNCLEAN = ("kill", "disconnect", "broker down", "lose confirms", "fail commits")
# A pause is announced only once it has lasted this long.
_UNANNOUNCED = 0.2


def idle_waits(world):
    """Yields each first try with the longest stretch before it in which its key and a worker were both free."""
    schedule = world.schedule
    upheavals, pauses = list(_upheavals(world)), list(_pauses(world))
    busy = {member: list(_all_workers_busy(world, member)) for member in {found.member for found in world.tries}}
    key_was_busy = defaultdict(list)
    for name, topic in world.kit.server.topics.items():
        for message in topic.messages if name != "in" and not name.endswith(".audit") else ():
            key_was_busy[message.key].append(message.at)
    for found in world.tries:
        key_was_busy[found.key].append(_end_of(found))
    key_was_busy[None].clear()
    held_keys = set() if schedule.park_for == 0 else {letter.key for letter in world.letters} - {None}

    for number, first in {id_of(found): found for found in reversed(world.tries)}.items():
        if number in world.parked_at or first.key in held_keys or _follows_in_its_batch(world, first):
            continue
        free_at = max([world.messages[number].at, *(at for at in key_was_busy[first.key] if at <= first.at)])
        # Before the latest upheaval, it may have been waiting in some other member.
        calm_at = max(until for since, until in upheavals if since <= first.at)
        idle = _longest_gap(max(free_at, calm_at), first.at, pauses + busy[first.member])
        # The broker takes a turn to confirm what came before, and one to deliver.
        if idle > _UNANNOUNCED + 2 * schedule.latency + 0.01 + (schedule.batch.wait if schedule.batch else 0):
            yield first, idle


def _follows_in_its_batch(world, found):
    """Such a message waited for the one before it, which is judged in its place."""
    first_of_key = next(other for other in world.tries if (other.call, other.key) == (found.call, found.key))
    return found.key is not None and first_of_key is not found


def _upheavals(world):
    """When partitions may be moving between members."""
    schedule = world.schedule
    rebalance = schedule.grace + 1
    yield 0, rebalance
    for fault in schedule.faults:
        if fault.kind in _UNCLEAN:
            yield fault.at, math.inf
        elif fault.kind in ("deploy", "join", "leave"):
            yield fault.at, fault.at + (fault.duration if fault.kind == "leave" else 0) + rebalance
    yield from ((found.at, math.inf) for found in world.tries if found.outcome == "killed")


def _pauses(world):
    """Events do not name their member, so any member's pause excuses them all."""
    began = []
    for at, event in world.kit.events:
        if isinstance(event, ProblemBegan) and event.subject.startswith("The pause of"):
            began.append(at)
        elif isinstance(event, ProblemEnded) and event.subject.startswith("The pause of"):
            yield began.pop() - _UNANNOUNCED, at
    yield from ((at - _UNANNOUNCED, math.inf) for at in began)


def _all_workers_busy(world, member):
    """A worker stays with a try until what it published is confirmed."""
    tries = {found.call: found for found in world.tries if found.member == member}.values()
    changes = [(found.at, 1) for found in tries] + [(_end_of(found) + world.schedule.latency, -1) for found in tries]
    running, since = 0, 0
    for at, change in sorted(changes):
        if running >= world.schedule.concurrency:
            yield since, at
        running, since = running + change, at


def _end_of(found):
    return math.inf if found.ended_at is None else found.ended_at


def _longest_gap(start, end, covered):
    longest = 0
    for since, until in sorted(span for span in covered if span[0] < end and span[1] > start):
        longest, start = max(longest, since - start), max(start, until)
    return max(longest, end - start)
