"""The `dlq` commands that take letters off the list."""

import sys
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from redrive.cli.commands.dlq.options import DEFAULT_BROKER, NO_FILTER, BrokerOptions, FilterOptions, with_letters
from redrive.cli.commands.dlq.reporter import Reporter
from redrive.cli.exits import Exit, Failed
from redrive.cli.parameters import AsJson, TargetName
from redrive.cli.terminal import agrees, count, out, remark, write_records
from redrive.control.fleet import operator
from redrive.deadletters import DeadLetters, Filter, Progress
from redrive.deadletters.operations import TRIAL, WAIT
from redrive.errors import ConfigError

_Ids = Annotated[str, Parameter(name="ID", help="As `dlq list` gives them.")]
_NOT_NEGATIVE = validators.Number(gte=0)
_LARGEST_BODY = 100 * 2**20


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ChangeOptions:
    """The options of every command that changes dead letters."""

    all: Annotated[bool, Parameter(help="Every dead letter.")] = False
    yes: Annotated[bool, Parameter(name=["--yes", "-y"], help="Do not ask first.")] = False
    dry_run: Annotated[bool, Parameter(help="Count them, and change nothing.")] = False
    by: Annotated[str | None, Parameter(metavar="NAME", help="For the audit trail; USER@HOST by default.")] = None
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
    rate: Annotated[float | None, Parameter(validator=validators.Number(gt=0), help="The most a second.")] = None,
    trial: Annotated[int, Parameter(validator=_NOT_NEGATIVE, help="How many to try first; 0 for none.")] = TRIAL,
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
        if edit is not None and chosen.ids and not change.dry_run:
            sent = await letters.replay_edited(ids[0].strip(), edit, by=change.operator, consumer=filters.consumer)
            return Progress("done", int(sent))
        with Reporter("Replayed", target, wait) as report:
            return await letters.replay(
                chosen, by=change.operator, rate=rate, trial=trial, wait=wait, dry_run=change.dry_run, report=report
            )

    ended = with_letters(target, where, work)
    _conclude("replay", ended, change)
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
    """Delete dead letters for good."""
    chosen = _confirm("discard", target, ids, change, filters, where)

    async def work(letters: DeadLetters, _: str) -> Progress:
        with Reporter("Discarded", target) as report:
            return await letters.discard(chosen, by=change.operator, dry_run=change.dry_run, report=report)

    _conclude("discard", with_letters(target, where, work), change)


def _confirm(
    verb: str, target: str, ids: Sequence[str], change: ChangeOptions, filters: FilterOptions, where: BrokerOptions
) -> Filter:
    """What to act on. After a question that is exactly the letters counted, and none that came meanwhile."""
    chosen, asking = filters.filter(ids), not change.yes and not change.dry_run
    if not ids and filters == NO_FILTER and not change.all:
        raise ConfigError(f"Say which letters to {verb}: give ids, a filter such as --cause, or --all.")
    if ids and change.all:
        raise ConfigError("Give either ids or --all.")
    if asking and not (sys.stdin and sys.stdin.isatty()):
        raise ConfigError(f"There is no terminal to ask on. Pass --yes to {verb} them, or --dry-run to count them.")
    if not asking and not ids:
        return chosen
    found = with_letters(target, where, lambda letters, _: letters.identify(chosen))
    if missing := sorted(set(chosen.ids or ()) - {letter_id for _, letter_id in found}):
        names = ", ".join(map(repr, missing[:5])) + (f" and {len(missing) - 5:,} more" if missing[5:] else "")
        text = f"No listed dead letter{'' if filters == NO_FILTER else ' that matches'} has the id {names}."
        if not found:
            raise Failed(f"{text} `redrive dlq show` says if one was replayed or discarded.")
        remark("Warning", text)
    question = f"{verb.title()} {count(len(found), 'dead letter')}{' for good' * (verb == 'discard')}?"
    if asking and found and not agrees(question):
        raise Failed("Nothing was changed.")
    return Filter.exactly(found)


def _conclude(verb: str, ended: Progress, change: ChangeOptions) -> None:
    letters = count(ended.done, "dead letter")
    if change.json:
        write_records([{"action": verb, "outcome": ended.stage, "count": ended.done, "dry_run": change.dry_run}])
    elif change.dry_run:
        out.print(f"Would {verb} {letters}. Nothing was changed.")
    elif ended.stage == "done":
        out.print(f"{verb.title()}ed {letters}." if ended.done else f"There is no dead letter to {verb}.")


def _stopped(ended: Progress) -> Failed:
    trial = ended.trial
    assert trial
    lines = [f"The trial batch of {trial.consumer} {'failed' if trial.failed else 'is not finished'}: {trial.text}."]
    if trial.error:
        lines.append(f"  {trial.error}")
    lines.append(f"Stopped after {ended.done:,} of {ended.total:,}; the rest are untouched.")
    if trial.failed:
        lines.append("Mend the cause and run this again, or choose other letters with --cause.")
        return Failed("\n".join(lines))
    way = "Start the consumer and run this again" if not trial.has_consumer else "Run this again with a longer --wait"
    lines.append(f"The trial batch stays queued. {way}, or pass --trial 0 to send the rest untried.")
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
