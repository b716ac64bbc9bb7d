"""The `dlq` commands that change something: replay, discard and release."""

from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from redrive.cli.commands.dlq import screens
from redrive.cli.commands.dlq.confirming import confirm, confirm_missing
from redrive.cli.commands.dlq.options import NO_FILTER, ChangeOptions, FilterOptions, with_letters
from redrive.cli.commands.dlq.reporter import Reporter
from redrive.cli.connection import DEFAULT_BROKER, BrokerOptions
from redrive.cli.exits import Exit, Failed
from redrive.cli.parameters import TargetName
from redrive.cli.terminal import count, out, remark, write_records
from redrive.deadletters import DeadLetters, Filter, Progress
from redrive.deadletters.operations import TRIAL, WAIT
from redrive.errors import ConfigError

_Ids = Annotated[str, Parameter(name="ID", help="Dead letters, by the ids that `dlq list` shows.")]
_NOT_NEGATIVE = validators.Number(gte=0)
_LARGEST_BODY = 100 * 2**20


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
    chosen = confirm("replay", target, ids, change, filters, where)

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
    chosen = confirm("discard", target, ids, change, filters, where)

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
        confirm_missing(target, change, filters.consumer, where)
        if missing
        else confirm("release", target, ids, change, filters, where)
    )

    async def work(letters: DeadLetters, _: str) -> Progress:
        with Reporter("Released", target) as report:
            if isinstance(chosen, Filter):
                return await letters.release(chosen, by=change.operator, dry_run=change.dry_run, report=report)
            return await letters.release_missing(chosen, by=change.operator, dry_run=change.dry_run, report=report)

    _conclude("release", with_letters(target, where, work), change)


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
    """Returns the file's bytes, without the byte-order mark that some editors put first."""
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
