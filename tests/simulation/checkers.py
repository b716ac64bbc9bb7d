"""One checker for each promise. Each yields a sentence for every breach that it finds in a finished run."""

import itertools
import math
from collections import defaultdict

from tests.simulation.schedule import ENDINGS, SECRET
from tests.simulation.waits import idle_waits
from tests.simulation.world import POISON_TRIES, id_of

_OUTAGE_ERRORS = ("ConnectionError", "TimedOut", "PublishRefused", "PublishTimedOut", "GuardError")


def nothing_is_lost(world):
    finished = world.finished_at()
    for number, at in world.commits:
        if min(finished.get(number, math.inf), world.parked_at.get(number, math.inf)) > at:
            yield f"#{number} was committed at {at}, before it was finished or parked"
    if world.still_parked and not world.stall:
        yield f"#{id_of(world.still_parked[0])} is parked, though no dead letter is left"
    ended = {id_of(found) for found in (*world.outputs, *world.letters)}
    ended |= {id_of(found) for found in world.tries if found.outcome == "skipped"}
    for planned in () if world.stall else world.messages:
        if planned.id not in ended:
            yield f"#{planned.id} is settled, but has neither an output nor a dead letter"


def keys_keep_their_order(world):
    """Tries from a retry destination are left out, since RetryLater gives order up."""
    lanes, tries, finished = defaultdict(list), defaultdict(list), world.finished_at()
    # A dead letter parks its key, and the rest of its partition goes on.
    by_partition = world.schedule.order == "partition" and world.schedule.park_for == 0
    lane_of = {}
    for partition, log in enumerate(world.kit.server.topics["in"].partitions):
        for message in log:
            lane = lane_of[id_of(message)] = partition if by_partition else message.key
            lanes[lane].append(id_of(message))
    for found in world.tries:
        if found.message.startswith("in[") and lane_of[id_of(found)] is not None:
            tries[lane_of[id_of(found)]].append(found)

    for lane, history in tries.items():
        order, history = lanes[lane], list(_up_to_each_calls_failure(history))
        for found in history:
            beside = {id_of(other) for other in history[: history.index(found)] if other.call == found.call}
            for earlier in order[: order.index(id_of(found))]:
                if finished.get(earlier, math.inf) > found.at and earlier not in beside:
                    yield f"#{id_of(found)} began at {found.at}, before #{earlier} was finished"
        yield from _wrong_successions(world, order, history)


def _up_to_each_calls_failure(history):
    """What a batch has of a lane after the first message that did not succeed has no effect, and runs again."""
    failed_calls = set()
    for found in history:
        if found.call not in failed_calls:
            yield found
        if found.outcome not in ("succeeded", "skipped"):
            failed_calls.add(found.call)


def _wrong_successions(world, order, history):
    """Compares each try of one lane with the try before it."""
    can_rewind_in_place = any(f.kind in ("disconnect", "broker down", "fail commits") for f in world.schedule.faults)
    # A crash may leave a run of messages both parked and unsettled, and a later member then runs it twice.
    can_rewind_in_place |= bool(world.parked_at) and world.schedule.mode != "clean"
    for before, after in itertools.pairwise(history):
        one, other = id_of(before), id_of(after)
        # A killer's last delivery goes to the error destination without a try.
        passed_over = [n for n in order if one < n < other and world.messages[n].kind != "killer"]
        # A run that a crash left parked twice may be taken up again anywhere, since all of it has finished.
        passed_over = [n for n in passed_over if world.times_parked[n] < 2]
        if before.call != after.call and (before.ended_at is None or before.ended_at > after.at):
            yield f"#{other} began at {after.at}, while #{one} was running"
        elif passed_over:
            yield f"#{other} followed #{one} at {after.at}, passing over #{passed_over[0]}"
        elif other < one and before.member == after.member and not can_rewind_in_place:
            yield f"#{other} followed #{one} at {after.at}, with no crash between"


def a_key_keeps_its_order_through_replay(world):
    """Once every letter has been replayed, each key's first successes are in the order of publishing."""
    if world.schedule.park_for is not None:
        return
    # RetryLater and a release give a message's order up, and so does a discard for a repeat of its letter.
    exempt = world.overtaken | world.discarded
    exempt |= {id_of(copy) for copy in world.kit.published("in.app.retry") if not copy.replayed}
    latest = {}
    for number in dict.fromkeys(map(id_of, world.outputs)):
        key = world.messages[number].key
        if key is not None and number not in exempt:
            if number < latest.get(key, -1):
                yield f"#{number} first succeeded after #{latest[key]}"
            latest[key] = number


def a_failing_key_blocks_only_itself(world):
    """Judges a run until its first unclean fault, and only where keys have lanes and the look-ahead has room."""
    for first, idle in () if world.schedule.can_be_blocked else idle_waits(world):
        yield f"#{id_of(first)} began at {first.at}, after {idle:.2f} s in which its key and a worker were free"


def an_outage_is_not_the_messages_fault(world):
    for letter in world.letters:
        if _is_good(world, letter) and letter.failure.error_type in _OUTAGE_ERRORS:
            yield f"#{id_of(letter)} was dead-lettered for an outage: {letter.failure.error_type}"
    # A consumer notices an outage within its concurrency and a few tries more, and soon probes only every 5 s.
    # It has to notice anew after each fault and in each process.
    schedule = world.schedule
    lasted = sum(fault.duration for fault in schedule.faults if fault.kind == "outage")
    noticings = len(schedule.faults) + len(world.kit.ended)
    allowed = noticings * (min(schedule.concurrency, len(schedule.messages)) + 16) + len(world.kit.ended) * lasted / 4
    if len(world.failed_calls) > allowed:
        yield f"The dependency was called {len(world.failed_calls)} times while down for {lasted} s"


def every_other_failure_ends(world):
    if world.stall:
        yield world.stall
        return
    lettered = {id_of(letter) for letter in world.letters}
    for planned in world.messages:
        if planned.kind in ENDINGS and planned.id not in lettered:
            yield f"#{planned.id} ({planned.kind}) did not reach a dead-letter destination"
    for letter in world.letters:
        if _is_good(world, letter) and letter.failure.error_type not in _OUTAGE_ERRORS:
            yield f"#{id_of(letter)} was dead-lettered though it is sound: {letter.failure.error_type}"
        if world.messages[id_of(letter)].kind == "poison" and letter.failure.tries.failed != POISON_TRIES:
            yield f"#{id_of(letter)} had {letter.failure.tries.failed} tries, not {POISON_TRIES}"
    for letter in world.kit.server.topics["in.audit.error"].messages:
        yield f"#{id_of(letter)} was dead-lettered by the consumer beside it: {letter.failure.error_type}"
    yield from _late_quarantines(world)


def _late_quarantines(world):
    unmended = [found for found in world.tries if found.message.startswith("in[") and found.outcome != "succeeded"]
    if world.schedule.batch:
        # A killer's batch may fail for another row's sake before its turn comes.
        unmended = [found for found in unmended if found.outcome != "failed"]
    for planned in world.messages:
        # Two unclean ends make a suspect, and three more convict it. A fault may make the broker forget the first two.
        deaths = sum(id_of(found) == planned.id for found in unmended) if planned.kind == "killer" else 0
        # Each copy of it that a crash left parked is found out by itself.
        if deaths > 5 * max(world.times_parked[planned.id], 1) + 2 * len(world.schedule.faults):
            yield f"#{planned.id} ran {deaths} times before it was quarantined"


def a_dead_letter_can_be_understood_and_sent_again(world):
    for letter in world.letters:
        planned, origin = world.messages[id_of(letter)], letter.origin
        if (letter.key, letter.body, list(letter.headers)) != (planned.key, planned.body, planned.headers):
            yield f"#{planned.id}'s dead letter is not an exact copy"
        if origin.source != "in" or id_of(_at(world, origin)) != planned.id:
            yield f"#{planned.id}'s dead letter gives the wrong origin"
        failure = letter.failure
        if planned.kind in ENDINGS:
            kind, cause = ENDINGS[planned.kind]
            if letter.kind != kind or cause not in (failure.error_type, failure.cause_type):
                yield f"#{planned.id} ({planned.kind}) is filed as {letter.kind}: {failure.error_type}"
        if not failure.error_message or failure.error_type not in failure.traceback:
            yield f"#{planned.id}'s dead letter does not say what went wrong"
    if world.stall:
        return
    if any(found.group != "app" and not found.message.startswith("in[") for found in world.kit.tries):
        yield "A replay reached another consumer"
    handled = {id_of(found) for found in world.tries if found.outcome == "succeeded"}
    for number in sorted(world.mended - handled):
        yield f"#{number} was replayed but not handled"


def nothing_leaks(world):
    copies = [message for topic in world.kit.server.topics.values() for message in topic.messages]
    for text in (*world.log, *world.kit.events, *(message.failure for message in copies), world.stall):
        if SECRET in str(text):
            yield f"A secret is in {text}"


def a_clean_stop_repeats_nothing(world):
    # A parking lot that refuses to store a lane's progress is as bad as a failing commit.
    lot_failed = any("could not be stored" in line for line in world.log)
    if world.schedule.mode == "clean" and not lot_failed and world.duplicates():
        yield f"{world.duplicates()} duplicates, with no unclean end"


CHECKERS = [
    nothing_is_lost,
    keys_keep_their_order,
    a_key_keeps_its_order_through_replay,
    a_failing_key_blocks_only_itself,
    an_outage_is_not_the_messages_fault,
    every_other_failure_ends,
    a_dead_letter_can_be_understood_and_sent_again,
    nothing_leaks,
    a_clean_stop_repeats_nothing,
]


def _is_good(world, letter):
    return world.messages[id_of(letter)].kind not in ENDINGS


def _at(world, origin):
    return world.kit.server.topics[origin.source].partitions[origin.partition][origin.position]
