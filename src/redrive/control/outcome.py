"""Sums up what an app's processes made of an operator's order."""

from collections import Counter

from msgspec import Struct

from redrive.control.protocol import Gathered, Request


class Outcome(Struct, frozen=True):
    """What a command did and what it could not do, in sentences."""

    done: list[str]
    failed: list[str]


def outcome_of(request: Request, gathered: Gathered) -> Outcome:
    """Sums up the processes' answers to a command."""
    answers = gathered.answers
    done = Counter(text for answer in answers for text in answer.done)
    known = {id for answer in answers for id in answer.recognised}
    failed = [*dict.fromkeys(text for answer in answers for text in answer.refused), *gathered.silent]
    why = "it may have been settled, or have moved to another process under a new id"
    failed += [f"{id} is not held now: {why}" for id in request.ids or () if id not in known]
    if request.action in ("pause", "resume") and not done:
        order = f"{request.name or 'The app'} is {request.action}d"
        done[f"{order}. No process has confirmed that, but it is stored for each that starts"] = 1
    elif not answers and not failed:
        failed.append("No process is running")
    return Outcome([text if times == 1 else f"{text} in {times} processes" for text, times in done.items()], failed)
