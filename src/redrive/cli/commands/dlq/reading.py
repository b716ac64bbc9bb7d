"""The `dlq` commands that change nothing."""

import csv
import sys
from contextlib import aclosing
from dataclasses import asdict
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from redrive.cli.commands.dlq import screens
from redrive.cli.commands.dlq.options import NO_FILTER, FilterOptions, parked_keys_or_warn, with_letters
from redrive.cli.connection import DEFAULT_BROKER, BrokerOptions
from redrive.cli.exits import Failed
from redrive.cli.parameters import AsJson, TargetName
from redrive.cli.terminal import count, out, remark, write_records
from redrive.deadletters import CSV_COLUMNS, AuditEntry, Cause, DeadLetters, Filter, MissingLetters, as_cells, as_record
from redrive.deadletters.causes import Tally
from redrive.deadletters.export import iso_time, text_or_base64
from redrive.deadletters.parked import ParkedKeys

_A_SCREENFUL = 20
_PARKED_SHOWN = 10
_Limit = Annotated[
    int | None,
    Parameter(validator=validators.Number(gte=0), help=f"The most to show: {_A_SCREENFUL} on a terminal, else all."),
]


def list_letters(
    target: TargetName,
    /,
    *,
    limit: _Limit = None,
    as_json: AsJson = False,
    filters: FilterOptions = NO_FILTER,
    where: BrokerOptions = DEFAULT_BROKER,
) -> None:
    """List dead letters, invalid ones included, their causes, and what is parked behind them."""
    chosen = filters.filter()
    most = limit if limit is not None else _A_SCREENFUL if out.is_terminal and not as_json else sys.maxsize

    async def work(letters: DeadLetters, app: str) -> None:
        tally, seen, parked = Tally(), 0, await parked_keys_or_warn(letters, chosen.consumer)
        async with aclosing(letters.browse(chosen)) as batches:
            async for batch in batches:
                rows = [(found, parked.of(*found)) for found in batch]
                shown, seen = rows[: max(0, most - seen)], seen + len(batch)
                if as_json:
                    write_records(as_record(*row) for row in shown)
                    if seen >= most:
                        break
                else:
                    screens.print_letters(shown)
                    sys.stdout.flush()
                    for found, key in rows:
                        tally.add(*found, key)
        if not as_json:
            if seen > most:
                out.print(f"... and {seen - most:,} more. Use --limit, or a filter such as --cause.\n")
            _summarise(tally.causes(), app, filters)
        _report_missing(await letters.missing(parked), target, as_json)

    with_letters(target, where, work)


def causes(
    target: TargetName,
    /,
    *,
    as_json: AsJson = False,
    filters: FilterOptions = NO_FILTER,
    where: BrokerOptions = DEFAULT_BROKER,
) -> None:
    """Count dead letters by cause, the commonest first."""
    chosen = filters.filter()

    async def work(letters: DeadLetters, app: str) -> None:
        parked = await parked_keys_or_warn(letters, chosen.consumer)
        found = await letters.causes(chosen, parked)
        if as_json:
            write_records(_cause_record(cause, parked) for cause in found)
        else:
            _summarise(found, app, filters)
        _report_missing(await letters.missing(parked), target, as_json)

    with_letters(target, where, work)


def show(
    target: TargetName,
    letter: Annotated[str, Parameter(name="ID", help="A dead letter, by the id that `dlq list` shows.")],
    /,
    *,
    as_json: AsJson = False,
    where: BrokerOptions = DEFAULT_BROKER,
) -> None:
    """Show one dead letter in full, or what became of it."""
    letter = letter.strip()

    async def work(letters: DeadLetters, app: str) -> None:
        parked = await parked_keys_or_warn(letters, None)
        # Shown before the scan is closed, which on RabbitMQ reads the rest of the queue.
        async with aclosing(letters.browse(Filter(ids=[letter]))) as batches:
            async for found, *_ in batches:
                if as_json:
                    return write_records([as_record(found, parked.of(*found), full=True)])
                behind = await letters.parked_behind(found, parked, _PARKED_SHOWN)
                screens.print_letter(found, letters.decoded(found), parked.of(*found), behind)
                sys.stdout.flush()
                return None
        entries = [entry async for entry in letters.audit() if letter in entry.action.ids]
        if not entries:
            raise Failed(f"{app} has no dead letter {letter!r}. `redrive dlq list {target}` gives their ids.")
        if as_json:
            return write_records([_audit_record(entries[-1]) | {"ids": [letter]}])
        return screens.print_fate(letter, entries[-1])

    with_letters(target, where, work)


def export(
    target: TargetName,
    /,
    *,
    format: Annotated[Literal["jsonl", "csv"], Parameter(help="JSON Lines is exact; CSV is for reading.")] = "jsonl",
    as_json: Annotated[bool, Parameter(name="--json", show=False)] = False,
    filters: FilterOptions = NO_FILTER,
    where: BrokerOptions = DEFAULT_BROKER,
) -> None:
    """Write dead letters in full to standard output."""
    chosen = filters.filter()

    async def work(letters: DeadLetters, _: str) -> None:
        sheet = csv.writer(sys.stdout) if format == "csv" and not as_json else None
        parked = await parked_keys_or_warn(letters, chosen.consumer)
        if sheet:
            sheet.writerow(CSV_COLUMNS)
        async with aclosing(letters.browse(chosen)) as batches:
            async for batch in batches:
                if sheet:
                    sheet.writerows(map(as_cells, batch))
                else:
                    write_records(as_record(found, parked.of(*found), full=True) for found in batch)

    with_letters(target, where, work)


def audit(target: TargetName, /, *, as_json: AsJson = False, where: BrokerOptions = DEFAULT_BROKER) -> None:
    """Show who replayed, edited, discarded, released or rewound what, and when."""

    async def work(letters: DeadLetters, app: str) -> None:
        if as_json:
            async with aclosing(letters.audit()) as entries:
                async for entry in entries:
                    write_records([_audit_record(entry)])
        elif history := await letters.history():
            for entry, size in history:
                screens.print_audit_entry(entry, size)
        else:
            out.print(f"No dead letter of {app} has been replayed, discarded or released.")

    with_letters(target, where, work)


def _summarise(found: list[Cause], app: str, filters: FilterOptions) -> None:
    if not found:
        return out.print(f"{app} has no dead letters{'' if filters == NO_FILTER else ' that match'}.")
    screens.print_causes(found)
    total, invalid = sum(it.count for it in found), sum(it.count for it in found if it.kind == "invalid")
    out.print(f"{count(total, 'dead letter')}: {total - invalid:,} failed, {invalid:,} invalid.")
    if any(cause.parked_keys for cause in found):
        out.print(f"{screens.parked_words(found)}.")
        out.print(
            "Replay a letter and its key goes on in order. Discard or release it, and the key goes on without it."
        )
    return None


def _report_missing(missing: MissingLetters, target: str, as_json: bool) -> None:
    """Warns of keys whose letters are missing. With `--json` the warning goes to standard error."""
    advice = (
        "A letter whose replay is on the way frees its key once it has run. "
        f"If it is gone for good, free the key with `redrive dlq release {target} --missing`."
    )
    if missing and as_json:
        remark("Warning", f"{screens.missing_words(missing)}. {advice}")
    elif missing:
        out.print()
        screens.print_missing(missing)
        out.print(advice, soft_wrap=True)


def _cause_record(cause: Cause, parked: ParkedKeys) -> dict[str, Any]:
    record = asdict(cause) | {name: iso_time(getattr(cause, name)) for name in ("first", "last", "parked_since")}
    return record | {"parked_keys": None, "parked": None} if cause.consumer in parked.unknown else record


def _audit_record(entry: AuditEntry) -> dict[str, Any]:
    action = entry.action
    record = {"at": iso_time(action.at), "by": action.by, "action": action.verb, "consumer": entry.consumer}
    edit = {**text_or_base64("original_body", action.original), "original_error": action.error}
    record |= {"reason": action.reason} if action.reason else {}
    return {
        **record,
        "run": action.run,
        "ids": action.ids,
        "choice": action.choice,
        **(edit if action.verb == "edit" else {}),
    }
