"""A dead letter as a JSON record and as a row of a spreadsheet."""

import json
from base64 import b64encode
from datetime import UTC, datetime
from typing import Any

from redrive.deadletters.filters import Found
from redrive.deadletters.parked import KeyState
from redrive.telemetry.logs import printable

CSV_COLUMNS = (
    *("id", "kind", "consumer", "failed_at", "attempts", "error_type", "error_message"),
    *("key", "key_base64", "body", "body_base64", "headers", "source", "partition", "position", "traceback"),
)


def as_record(found: Found, key: KeyState | None = None, *, full: bool = False) -> dict[str, Any]:
    """Returns a letter as a JSON record. `key` adds what waits behind it, and `full` all else that is known."""
    letter = found.letter
    failure, origin = letter.failure, letter.origin
    record = {
        "id": letter.id,
        "kind": letter.kind,
        "consumer": found.consumer,
        **text_or_base64("key", letter.key),
        **text_or_base64("body", letter.body),
        "headers": [{"name": name, **text_or_base64("value", value)} for name, value in letter.headers],
        "attempts": max(failure.tries.failed, failure.tries.inherited) + failure.tries.crashes,
        "error_type": failure.error_type,
        "error_message": failure.error_message,
        "failed_at": iso_time(failure.failed_at),
        "source": origin.source,
        "partition": origin.partition,
        "position": origin.position,
    }
    if key is not None:
        state = {"parked": key.parked, "parked_since": iso_time(key.since), "overtaken": key.overtaken}
        record |= state if key.known else dict.fromkeys(state)
    if full:
        record["published_at"] = iso_time(origin.published_at)
        record["cause_type"] = failure.cause_type
        record["traceback"] = failure.traceback
    return record


def as_cells(found: Found) -> list[str]:
    """Returns a letter as a row of a spreadsheet, in the order of `CSV_COLUMNS`."""
    record = as_record(found, full=True)
    record["headers"] = json.dumps(record["headers"])
    return [_cell(record.get(column)) for column in CSV_COLUMNS]


def text_or_base64(name: str, value: bytes | None) -> dict[str, str | None]:
    """Returns bytes as a JSON field: text under `name`, or base64 under `name_base64` if not UTF-8."""
    try:
        return {name: None if value is None else value.decode()}
    except UnicodeDecodeError:
        return {name: None, f"{name}_base64": b64encode(value or b"").decode()}


def iso_time(epoch: float | None) -> str | None:
    """Returns an epoch time in ISO 8601 and UTC, or `None` if there is no such time."""
    try:
        return None if epoch is None else datetime.fromtimestamp(epoch, UTC).isoformat("T", "seconds")[:-6] + "Z"
    except (OverflowError, OSError, ValueError):  # Another client wrote the header.
        return None


def _cell(value: object) -> str:
    """Returns a value as a cell. An apostrophe keeps a spreadsheet from taking text for a formula."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = "\n".join(map(printable, value.split("\n")))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "'")) else text
