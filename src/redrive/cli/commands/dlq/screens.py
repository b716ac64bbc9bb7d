"""Prints dead letters for people. It avoids rich's layout, which would take most of the time of a long listing."""

import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

import msgspec
from rich.cells import cell_len, set_cell_size

from redrive.brokers.records import Record
from redrive.cli.terminal import count, out
from redrive.deadletters import AuditEntry, Cause, Found, KeyState, MissingLetters, as_record
from redrive.deadletters.export import iso_time
from redrive.telemetry.logs import printable
from redrive.values import spell_age, spell_tries

_WIDEST = 200
_MOST_SHOWN = 16 * 2**10
_MISSING_SHOWN = 10
_OVERTAKEN = "overtaken: its key has gone on, so a replay will run after newer messages"
PAST = {"replay": "replayed", "discard": "discarded", "release": "released", "edit": "edited and replayed"}
_ORDERS = {
    "pause": "paused",
    "resume": "resumed",
    "retry_now": "retried held messages of",
    "dead_letter_now": "dead-lettered held messages of",
    "rewind": "rewound",
    "rewind_failed": "did not finish rewinding",
    "outbox_retry": "retried an outbox event beside",
    "outbox_discard": "discarded an outbox event beside",
}


def print_letters(letters: Sequence[tuple[Found, KeyState]]) -> None:
    """Prints a few lines for each letter, cut to the terminal's width."""
    width = _width()  # Once, since asking the terminal takes longer than wording a letter.
    for found, key in letters:
        letter = found.letter
        _print([f"{letter.id}  {letter.kind}"])
        details = [
            f"  {_ending(found)}",
            f"  {_error(letter.failure.error_type, letter.failure.error_message)}",
            f"  key {_preview(letter.key, width // 3)}  body {_preview(letter.body, width)}",
        ]
        if words := _key_words(key):
            details.append(f"  {words}")
        _print_cut([*details, ""], width)


def print_causes(causes: Sequence[Cause]) -> None:
    """Prints each cause with its count and times."""
    for cause in causes:
        first, last = iso_time(cause.first), iso_time(cause.last)
        lines = [
            f"Cause {cause.id}  {count(cause.count, 'letter')}  {cause.kind}  {cause.consumer}",
            f"  {_error(cause.error_type, cause.message)}",
            *([f"  first {first}  last {last}"] if first and last else []),
        ]
        if cause.parked_keys:
            lines.append(f"  {parked_words([cause])}")
        _print_cut([*lines, ""], _width())


def parked_words(causes: Sequence[Cause]) -> str:
    """Returns, in words, how much is parked behind these causes' letters."""
    keys, messages = sum(cause.parked_keys for cause in causes), sum(cause.parked for cause in causes)
    since = min(filter(None, (cause.parked_since for cause in causes)), default=None)
    return f"{count(keys, 'key')} parked for up to {_age(since)}, with {count(messages, 'message')} waiting"


def missing_words(missing: MissingLetters) -> str:
    """Returns, in words, how much is parked behind letters that are not listed."""
    keys = (
        "1 key is parked behind a letter that is"
        if len(missing) == 1
        else f"{len(missing):,} keys are parked behind letters that are"
    )
    return f"{keys} not listed, with {count(missing.parked, 'message')} waiting"


def print_missing(missing: MissingLetters) -> None:
    """Prints the oldest keys that are held by letters that are not listed."""
    lines = [
        f"  key {_preview(it.key, 40)}  {it.consumer}  {count(it.parked, 'message')}  for {_age(it.since)}"
        for it in islice(missing, _MISSING_SHOWN)
    ]
    more = [f"  ... and {len(missing) - len(lines):,} more"] if len(missing) > len(lines) else []
    _print([f"{missing_words(missing)}:", *lines, *more])
    sys.stdout.flush()


def print_letter(found: Found, decoded: str | None, key: KeyState, behind: Sequence[Record]) -> None:
    """Prints one letter in full, and the first messages `behind` it. `decoded` stands in for a binary body."""
    letter = found.letter
    failure, origin = letter.failure, letter.origin
    place = origin.source
    place += "" if origin.partition is None else f", partition {origin.partition}"
    place += "" if origin.position is None else f", position {origin.position}"
    facts = {
        "Id": letter.id,
        "Kind": letter.kind,
        "Failure": _ending(found),
        "Error": _error(failure.error_type, failure.error_message[:_MOST_SHOWN]),
        "Root cause": failure.cause_type if failure.cause_type != failure.error_type else None,
        "Origin": place,
        "Published": iso_time(origin.published_at),
        "Key": _preview(letter.key, 1000),
        "Order": _key_words(key),
    }
    _print(f"{name:<12}{value}" for name, value in facts.items() if value)
    _section("Headers", [f"{name}: {_preview(value, 1000)}" for name, value in letter.headers])
    _section(
        "Body" if decoded is None else "Body, decoded", _body(letter.body if decoded is None else decoded.encode())
    )
    more = [f"... and {key.parked - len(behind):,} more"] if key.parked > len(behind) else []
    _section("Parked behind it", [*(_preview(record.body, _width() - 2) for record in behind), *more])
    _section("Traceback", failure.traceback[-_MOST_SHOWN:].expandtabs(4).splitlines())


def print_fate(letter_id: str, entry: AuditEntry) -> None:
    """Prints what became of a letter that has left the list."""
    action = entry.action
    _print([f"{letter_id} was {PAST.get(action.verb, 'named in an order')} by {action.by} at {iso_time(action.at)}."])
    if action.verb == "edit":
        _section("Original error", [action.error])
        _section("Original body", _body(action.original))


def print_audit_entry(entry: AuditEntry, letters: int) -> None:
    """Prints one line for a command in the audit trail, which took `letters` letters."""
    action = entry.action
    if action.verb in _ORDERS:
        details = " ".join([*action.ids, action.reason]).strip()
        line = f"{iso_time(action.at)}  {action.by}  {_ORDERS[action.verb]} {entry.consumer}: {details}"
        return _print([line.removesuffix(": ")])
    what = action.ids[0] if letters == 1 else f"{count(letters, 'letter')} of {entry.consumer}"
    choice = f"  ({action.choice})" if action.choice else ""
    return _print([f"{iso_time(action.at)}  {action.by}  {PAST[action.verb]} {what}{choice}"])


def _key_words(key: KeyState) -> str:
    if key.hold_id:
        return f"has held its key for {_age(key.since)}, with {count(key.parked, 'message')} parked behind it"
    return _OVERTAKEN if key.overtaken else ""


def _age(since: float | None) -> str:
    return spell_age(time.time() - (since or 0))


def _ending(found: Found) -> str:
    record = as_record(found)
    tries = f" after {spell_tries(record['attempts'])}" if record["attempts"] else ""
    return f"{found.consumer} gave up{tries}" + (f" at {record['failed_at']}" if record["failed_at"] else "")


def _error(error_type: str, message: str) -> str:
    return ": ".join(filter(None, (error_type, message))) or "(no error was recorded)"


def _body(body: bytes | None) -> list[str]:
    if not body:
        return [_preview(body, 10)]
    shown = body[:_MOST_SHOWN]
    with suppress(msgspec.DecodeError, RecursionError):
        # Indenting deep nesting would multiply its size.
        shown = min(msgspec.json.format(shown), shown, key=lambda text: len(text) > 4 * _MOST_SHOWN)
    lines = shown.decode(errors="backslashreplace").split("\n")
    return lines if len(body) <= _MOST_SHOWN else [*lines, f"... {len(body):,} bytes in all; --json gives the body."]


def _section(title: str, lines: Sequence[str]) -> None:
    if lines:
        _print(["", title, *(f"  {line}" for line in lines)])


def _print(lines: Iterable[str]) -> None:
    sys.stdout.write("".join([f"{printable(line)}\n" for line in lines]))


def _print_cut(lines: Iterable[str], width: int) -> None:
    _print([_fit(printable(line[: 2 * width]), width) for line in lines])


def _width() -> int:
    return min(out.width, _WIDEST)


def _preview(value: bytes | None, width: int) -> str:
    if not value:
        return "(none)" if value is None else "(empty)"
    return _fit(value[: 4 * width + 4].decode(errors="backslashreplace"), width)


def _fit(text: str, width: int) -> str:
    return text if cell_len(text) <= width else f"{set_cell_size(text, width - 3)}..."
