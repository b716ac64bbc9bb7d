"""The `dlq` commands that change something: replay, discard and release."""

import sys
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from redrive.cli.commands.dlq import screens
from redrive.cli.commands.dlq.options import NO_FILTER, FilterOptions, parked_keys_or_warn, with_letters
from redrive.cli.commands.dlq.reporter import Reporter
from redrive.cli.connection import DEFAULT_BROKER, BrokerOptions
from redrive.cli.exits import Exit, Failed
from redrive.cli.parameters import AsJson, TargetName
from redrive.cli.terminal import agrees, count, out, remark, write_records
from redrive.control.fleet import operator
from redrive.deadletters import DeadLetters, Filter, KeyState, MissingLetters, Progress
from redrive.deadletters.operations import TRIAL, WAIT
from redrive.errors import ConfigError

_Ids = Annotated[str, Parameter(name="ID", help="Dead letters, by the ids that `dlq list` shows.")]
_NOT_NEGATIVE = validators.Number(gte=0)
_LARGEST_BODY = 100 * 2**20
_OUT_OF_ORDER = "A later replay will run after newer messages of its key."


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ChangeOptions:
    """The options of every command that changes dead letters."""

    all: Annotated[bool, Parameter(help="Choose every dead letter.")] = False
    yes: Annotated[bool, Parameter(name=["--yes", "-y"], help="Do not ask first.")] = False
    dry_run: Annotated[bool, Parameter(help="Count the letters, and change nothing.")] = False
    by: Annotated[
        str | None, Parameter(metavar="NAME", help="Your name in the audit trail, in place of USER@HOST.")
    ] = None
    json: AsJson = False

    @property
    def operator(self) -> str:
        """The name that goes into the audit trail."""
        return self.by or operator()


_ASK = ChangeOptions()


def replay(
    target: TargetName,
    /,
    *ids: _Ids,
    rate: Annotated[
        float | None, Parameter(validator=validators.Number(gt=0), help="Send at most this many letters a second.")
    ] = None,
    trial: Annotated[
        int,
        Parameter(
            validator=_NOT_NEGATIVE, help="Send this many first, and the rest once those are handled. 0 sends all."
        ),
    ] = TRIAL,
    wait: Annotated[float, Parameter(validator=_NOT_NEGATIVE, help="Seconds to wait for the trial batch.")] = WAIT,
    body: Annotated[Path | None, Parameter(help="Replay one letter with this file as its body.")] = None,
    change: ChangeOptions = _ASK,
    filters: FilterOptions = NO_FILTER,
    where: BrokerOptions = DEFAULT_BROKER,
) -> None:
    """Send dead letters again, to the consumer that failed."""
    if body and len(ids) != 1:
        raise ConfigError("--body edits one letter. Give exactly one id.")
    edit = _read_body(body) if body else None
    chosen = _confirm("replay", target, ids, change, filters, where)

    async def work(letters: DeadLetters, _: str) -> Progress:
        with Reporter("Replayed", target, wait) as report:
            return await letters.replay(
                chosen,
                by=change.operator,
                rate=rate,
                trial=trial,
                wait=wait,
                verify=True,
                body=edit if chosen.size else None,
                dry_run=change.dry_run,
                report=report,
            )

    ended = with_letters(target, where, work)
    _conclude("replay", ended, change)
    for consumer in ended.not_running:
        remark(
            "Warning", f"{consumer} is not running, so its replays wait untried. Start it with `redrive run {target}`."
        )
    if ended.stage != "done":
        raise _stopped(ended)


def discard(
    target: TargetName,
    /,
    *ids: _Ids,
    change: ChangeOptions = _ASK,
    filters: FilterOptions = NO_FILTER,
    where: BrokerOptions = DEFAULT_BROKER,
) -> None:
    """Delete dead letters for good, which frees their keys."""
    chosen = _confirm("discard", target, ids, change, filters, where)

    async def work(letters: DeadLetters, _: str) -> Progress:
        with Reporter("Discarded", target) as report:
            return await letters.discard(chosen, by=change.operator, dry_run=change.dry_run, report=report)

    _conclude("discard", with_letters(target, where, work), change)


def release(
    target: TargetName,
    /,
    *ids: _Ids,
    missing: Annotated[bool, Parameter(help="Free only the keys whose letters are no longer listed.")] = False,
    change: ChangeOptions = _ASK,
    filters: FilterOptions = NO_FILTER,
    where: BrokerOptions = DEFAULT_BROKER,
) -> None:
    """Let the messages parked behind dead letters run, and keep the letters."""
    if missing and (ids or change.all or filters != FilterOptions(consumer=filters.consumer)):
        raise ConfigError("--missing frees keys whose letters are not listed, so only --consumer can narrow it.")
    chosen = (
        _confirm_missing(target, change, filters.consumer, where)
        if missing
        else _confirm("release", target, ids, change, filters, where)
    )

    async def work(letters: DeadLetters, _: str) -> Progress:
        with Reporter("Released", target) as report:
            if isinstance(chosen, Filter):
                return await letters.release(chosen, by=change.operator, dry_run=change.dry_run, report=report)
            return await letters.release_missing(chosen, by=change.operator, dry_run=change.dry_run, report=report)

    _conclude("release", with_letters(target, where, work), change)


def _confirm(
    verb: str, target: str, ids: Sequence[str], change: ChangeOptions, filters: FilterOptions, where: BrokerOptions
) -> Filter:
    """Returns what to act on. After a question that is exactly the letters counted, and none that came meanwhile."""
    chosen = filters.filter(ids)
    if not ids and filters == NO_FILTER and not change.all:
        raise ConfigError(f"Say which letters to {verb}: give ids, a filter such as --cause, or --all.")
    if ids and change.all:
        raise ConfigError("Give either ids or --all.")
    asking = _must_ask(verb, change)
    if verb == "discard" and not asking and not ids:
        return chosen

    async def key_states(letters: DeadLetters, _: str) -> dict[tuple[str, str], KeyState]:
        # Only a release depends on which letters hold a key.
        parked = None if verb == "release" else await parked_keys_or_warn(letters, chosen.consumer)
        return await letters.key_states(chosen, parked)

    found = with_letters(target, where, key_states)
    _check_ids(chosen, found, filters)
    if verb == "release":
        found = {letter: key for letter, key in found.items() if key.hold_id}
    elif verb == "replay" and (overtaken := sum(key.overtaken for key in found.values())):
        which = "This letter is" if len(found) == 1 else f"{overtaken:,} of these {'is' if overtaken == 1 else 'are'}"
        remark("Warning", f"{which} overtaken: a replay will run after newer messages of its key.")
    if asking and found:
        _ask(_question(verb, found))
    return Filter.exactly(found, chosen.describe()) if asking or ids or verb == "release" else chosen


def _confirm_missing(target: str, change: ChangeOptions, consumer: str | None, where: BrokerOptions) -> MissingLetters:
    async def find(letters: DeadLetters, _: str) -> MissingLetters:
        return await letters.missing(await letters.parked_keys(consumer))

    asking, missing = _must_ask("release", change), with_letters(target, where, find)
    if missing and not change.json:
        screens.print_missing(missing)
    if missing and asking:
        _ask(f"A replay that is on the way would run after newer messages. Release {count(len(missing), 'key')}?")
    return missing


def _must_ask(verb: str, change: ChangeOptions) -> bool:
    asking = not change.yes and not change.dry_run
    if asking and not (sys.stdin and sys.stdin.isatty()):
        raise ConfigError(f"There is no terminal to ask on. Pass --yes to {verb} them, or --dry-run to count them.")
    return asking


def _ask(question: str) -> None:
    if not agrees(question):
        raise Failed("Nothing was changed.")


def _check_ids(chosen: Filter, found: Mapping[tuple[str, str], KeyState], filters: FilterOptions) -> None:
    if unknown := sorted(set(chosen.ids or ()) - {letter_id for _, letter_id in found}):
        names = ", ".join(map(repr, unknown[:5])) + (f" and {len(unknown) - 5:,} more" if unknown[5:] else "")
        text = f"No listed dead letter{'' if filters == NO_FILTER else ' that matches'} has the id {names}."
        if not found:
            raise Failed(f"{text} `redrive dlq show` says if one was replayed or discarded.")
        remark("Warning", text)


def _question(verb: str, found: Mapping[tuple[str, str], KeyState]) -> str:
    parked = sum({(consumer, key.hold_id): key.parked for (consumer, _), key in found.items()}.values())
    follows = f", and let {count(parked, 'parked message')} run" if parked else ""
    if verb == "release":
        return f"{_OUT_OF_ORDER} Release {count(len(found), 'key')}{follows}?"
    return f"{verb.title()} {count(len(found), 'dead letter')}{' for good' * (verb == 'discard')}{follows}?"


def _conclude(verb: str, ended: Progress, change: ChangeOptions) -> None:
    noun, nothing = ("key", "parked key") if verb == "release" else ("dead letter", "dead letter")
    if change.json:
        write_records([{"action": verb, "outcome": ended.stage, "count": ended.done, "dry_run": change.dry_run}])
    elif change.dry_run:
        out.print(f"Would {verb} {count(ended.done, noun)}. Nothing was changed.")
    elif ended.stage == "done":
        did = f"{screens.PAST[verb].title()} {count(ended.done, noun)}."
        out.print(did if ended.done else f"There is no {nothing} to {verb}.")


def _stopped(ended: Progress) -> Failed:
    trial = ended.trial
    assert trial
    lines = [f"The trial batch of {trial.consumer} {'failed' if trial.failed else 'is not finished'}: {trial.text}."]
    if trial.error:
        lines.append(f"  {trial.error}")
    untouched = (ended.total or 0) > ended.done
    if untouched:
        lines.append(f"Stopped after {ended.done:,} of {ended.total:,}; the rest are untouched.")
    if trial.failed:
        lines.append("Mend the cause and run this again, or choose other letters with --cause.")
        return Failed("\n".join(lines))
    way = "Start the consumer and run this again" if not trial.has_consumer else "Run this again with a longer --wait"
    advice = f"{way}, or pass --trial 0 to send the rest untried." if untouched else "What fails is listed again."
    lines.append(f"The trial batch stays queued. {advice}")
    return Failed("\n".join(lines), Exit.NOT_IDLE)


def _read_body(path: Path) -> bytes:
    """Byte for byte, but for the mark that some editors put first."""
    try:
        with path.open("rb") as file:
            body = file.read(_LARGEST_BODY + 1)
    except OSError as error:
        raise ConfigError(f"--body {path} cannot be read: {error.strerror}.") from None
    if len(body) > _LARGEST_BODY:
        raise ConfigError(f"--body {path} is over {_LARGEST_BODY // 2**20} MiB, which no broker would take.")
    if body.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise ConfigError(f"--body {path} is UTF-16. Save it as UTF-8.")
    return body.removeprefix(BOM_UTF8)
