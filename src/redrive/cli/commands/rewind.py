"""The `rewind` command."""

import asyncio
import time
from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from redrive.app import App
from redrive.brokers.seeking import GroupInUse
from redrive.brokers.shared.broker import Broker
from redrive.brokers.subscription import Subscription
from redrive.cli.connection import DEFAULT_BROKER, BrokerOptions, with_broker
from redrive.cli.exits import Exit, Failed
from redrive.cli.parameters import AsJson, By, TargetName, Yes, epoch_time
from redrive.cli.terminal import agrees, can_ask, count, numbers, out, remark, table, write_records
from redrive.control.fleet import operator
from redrive.control.rewind import Move, Rewind, RewindRefused, refuse_obstacles, spell_counts
from redrive.errors import BROKER_ERRORS, ConfigError

# A process that has just stopped can stay in its group for this many seconds.
_TIME_TO_LEAVE = 12.0
_POLL_INTERVAL = 0.5


def rewind(
    target: TargetName,
    /,
    *,
    to: Annotated[
        str,
        Parameter(
            metavar="TIME",
            help="An age such as 30m, 2h or 7d, a time such as 2026-03-01T09:00 (UTC unless it says), or now.",
        ),
    ],
    consumer: Annotated[
        str | None, Parameter(metavar="NAME", help="Move only this consumer, or those of this source.")
    ] = None,
    allow_skip: Annotated[bool, Parameter(help="Go back even if older, unhandled messages are skipped.")] = False,
    yes: Yes = False,
    dry_run: Annotated[bool, Parameter(help="Count the messages, and change nothing.")] = False,
    by: By = None,
    json: AsJson = False,
    where: BrokerOptions = DEFAULT_BROKER,
) -> None:
    """Move a stopped app back or forward on its sources, so that it goes on with what was published since a time."""
    moment, asking = epoch_time("--to", to), not (yes or dry_run)
    if asking and not can_ask():
        raise ConfigError("There is no terminal to ask on. Pass --yes to rewind, or --dry-run to count.")

    def prepare(app: App, broker: Broker) -> Rewind:
        return Rewind(broker, _chosen(app, consumer), moment, allow_skip=allow_skip)

    async def plan(app: App, broker: Broker) -> tuple[str, list[Move]]:
        job = prepare(app, broker)
        return job.time, await job.plan()

    when, moves = with_broker(target, where, plan)
    if not json:
        _print_plan(moves, when)
    _print_remarks(moves)
    try:
        refuse_obstacles(moves)
    except RewindRefused as refusal:
        raise Failed(f"{refusal}\nNothing was changed.") from None
    if any(move.changes_anything for move in moves) and not dry_run:
        if asking and not agrees(f"{_effect(moves)}?"):
            raise Failed("Nothing was changed.")
        moves = with_broker(target, where, lambda *opened: _run(prepare(*opened), by or operator(), moves, asking))
    _conclude(moves, when, dry_run=dry_run, json=json)


def _conclude(moves: Sequence[Move], when: str, *, dry_run: bool, json: bool) -> None:
    if json:
        fields = ("consumer", "repeated", "skipped", "truncated", "parked", "letters")
        common = {"action": "rewind", "to": when, "dry_run": dry_run}
        write_records(common | {name: getattr(move, name) for name in fields} for move in moves)
    elif not any(move.changes_anything for move in moves):
        out.print("There is nothing to run again or to skip. Nothing was changed.")
    elif dry_run:
        out.print("Nothing was changed.")
    else:
        out.print(f"Moved: {spell_counts(*_totals(moves))}. Start the app to go on from there.")


def _chosen(app: App, name: str | None) -> list[Subscription]:
    chosen = [each.subscription for each in app.consumers if name in (None, each.name, each.subscription.name)]
    if name is not None and not chosen:
        raise ConfigError(f"There is no consumer {name!r}. Choose from {', '.join(it.name for it in app.consumers)}.")
    return chosen


async def _run(job: Rewind, by: str, planned: Sequence[Move], was_asked: bool) -> list[Move]:
    """Makes the moves. If it fails on the way, the error says which of them were made."""
    if wait := await job.time_to_wait(planned):
        remark("Note", f"Waiting {wait:.0f} s, so that the latest replay, discard or release frees no later letter.")
        await asyncio.sleep(wait)
    done: list[Move] = []
    deadline = None
    while True:
        try:
            return await job.run(by=by, agreed=planned if was_asked else (), report=done.append)
        except RewindRefused as refusal:
            raise Failed(f"{refusal}\nNothing was changed.") from None
        except GroupInUse as error:
            if done or (deadline and time.monotonic() > deadline):
                raise Failed(f"{error}\n{_unfinished(job, done) if done else 'Nothing was changed.'}") from None
        except BROKER_ERRORS as error:
            status = Exit.USAGE if isinstance(error, ConfigError) else Exit.BROKER
            raise Failed(f"{error}\n{_unfinished(job, done)}", status) from None
        if deadline is None:
            remark("Note", f"The app is running or has just stopped. Waiting up to {_TIME_TO_LEAVE:.0f} s for it.")
            deadline = time.monotonic() + _TIME_TO_LEAVE
        await asyncio.sleep(_POLL_INTERVAL)


def _unfinished(job: Rewind, done: Sequence[Move]) -> str:
    moved = f"Moved so far: {', '.join(move.consumer for move in done)}. " if done else ""
    return f"{moved}To finish, run this again with --to {job.time}."


def _totals(moves: Sequence[Move]) -> tuple[int, int]:
    return sum(move.repeated for move in moves), sum(move.skipped for move in moves)


def _effect(moves: Sequence[Move]) -> str:
    repeated, skipped = _totals(moves)
    parts = [f"run {count(repeated, 'message')} again"] if repeated else []
    parts += [f"skip {count(skipped, 'unhandled message')}"] if skipped else []
    return " and ".join(parts).capitalize()


def _print_plan(moves: Sequence[Move], when: str) -> None:
    rows = table("consumer", numbers("run again"), numbers("skipped"))
    for move in moves:
        rows.add_row(move.consumer, f"{move.repeated:,}", f"{move.skipped:,}")
    out.print(f"To go on from {when}:", "", rows, "", sep="\n")


def _print_remarks(moves: Sequence[Move]) -> None:
    for move in moves:
        if move.truncated:
            remark("Warning", f"{move.consumer} can go back only to the oldest message that the broker still keeps.")
        if move.obstacle:
            continue
        if move.parked:
            remark("Note", f"{move.consumer} keeps its {count(move.parked, 'parked message')}, which will still run.")
        if move.letters:
            letters = count(move.letters, "dead letter")
            remark("Warning", f"{move.consumer} keeps {letters} whose messages will run again. Do not replay those.")
