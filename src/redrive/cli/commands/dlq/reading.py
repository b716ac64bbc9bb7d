"""The `dlq` commands that change nothing."""

import csv
import sys
from contextlib import aclosing
from dataclasses import asdict
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from redrive.cli.commands.dlq import screens
from redrive.cli.commands.dlq.options import DEFAULT_BROKER, NO_FILTER, BrokerOptions, FilterOptions, with_letters
from redrive.cli.exits import Failed
from redrive.cli.parameters import AsJson, TargetName
from redrive.cli.terminal import count, out, write_records
from redrive.deadletters import CSV_COLUMNS, AuditEntry, Cause, DeadLetters, Filter, as_cells, as_record
from redrive.deadletters.causes import Tally
from redrive.deadletters.export import iso_time, text_or_base64

_A_SCREENFUL = 20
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
    """List dead letters, invalid ones included, and their causes."""
    chosen = filters.filter()
    most = limit if limit is not None else _A_SCREENFUL if out.is_terminal and not as_json else sys.maxsize

    async def work(letters: DeadLetters, app: str) -> None:
        tally, seen = Tally(), 0
        async with aclosing(letters.browse(chosen)) as batches:
            async for batch in batches:
                shown, seen = batch[: max(0, most - seen)], seen + len(batch)
                if as_json:
                    write_records(map(as_record, shown))
                    if seen >= most:
                        break
                else:
                    screens.print_letters(shown)
                    sys.stdout.flush()
                    for found in batch:
                        tally.add(*found)
        if not as_json:
            if seen > most:
                out.print(f"... and {seen - most:,} more. Use --limit, or a filter such as --cause.\n")
            _summarise(tally.causes(), app, filters)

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
        found = await letters.causes(chosen)
        if as_json:
            write_records(asdict(it) | {"first": iso_time(it.first), "last": iso_time(it.last)} for it in found)
        else:
            _summarise(found, app, filters)

    with_letters(target, where, work)


def show(
    target: TargetName,
    letter: Annotated[str, Parameter(name="ID", help="As `dlq list` gives it.")],
    /,
    *,
    as_json: AsJson = False,
    where: BrokerOptions = DEFAULT_BROKER,
) -> None:
    """Show one dead letter in full, or what became of it."""
    letter = letter.strip()

    async def work(letters: DeadLetters, app: str) -> None:
        # Shown before the look is closed, which on RabbitMQ reads the rest of the queue.
        async with aclosing(letters.browse(Filter(ids=[letter]))) as batches:
            async for found, *_ in batches:
                if as_json:
                    return write_records([as_record(found, full=True)])
                screens.print_letter(found, letters.decoded(found))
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
        if sheet:
            sheet.writerow(CSV_COLUMNS)
        async with aclosing(letters.browse(chosen)) as batches:
            async for batch in batches:
                if sheet:
                    sheet.writerows(map(as_cells, batch))
                else:
                    write_records(as_record(found, full=True) for found in batch)

    with_letters(target, where, work)


def audit(target: TargetName, /, *, as_json: AsJson = False, where: BrokerOptions = DEFAULT_BROKER) -> None:
    """Show who replayed, edited or discarded what, and when."""

    async def work(letters: DeadLetters, app: str) -> None:
        if as_json:
            async with aclosing(letters.audit()) as entries:
                async for entry in entries:
                    write_records([_audit_record(entry)])
        elif history := await letters.history():
            for entry, size in history:
                screens.print_audit_entry(entry, size)
        else:
            out.print(f"No dead letter of {app} has been replayed or discarded.")

    with_letters(target, where, work)


def _summarise(found: list[Cause], app: str, filters: FilterOptions) -> None:
    if not found:
        return out.print(f"{app} has no dead letters{'' if filters == NO_FILTER else ' that match'}.")
    screens.print_causes(found)
    total, invalid = sum(it.count for it in found), sum(it.count for it in found if it.kind == "invalid")
    return out.print(f"{count(total, 'dead letter')}: {total - invalid:,} failed, {invalid:,} invalid.")


def _audit_record(entry: AuditEntry) -> dict[str, Any]:
    action = entry.action
    record = {"at": iso_time(action.at), "by": action.by, "action": action.verb, "consumer": entry.consumer}
    edit = {**text_or_base64("original_body", action.original), "original_error": action.error}
    return {**record, "run": action.run, "ids": action.ids, **(edit if action.verb == "edit" else {})}
