"""A dead letter or its fate as the page shows it: all text, and none of it long enough to stall a browser."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from redrive.brokers.records import Record
from redrive.console.scans import preview
from redrive.deadletters import AuditEntry, Found, KeyState, as_record

_BODY = 64 * 1024
_BINARY = 2048
_VALUE = 1024
_HEADERS = 200


def detail_of(found: Found, decoded: str | None, key: KeyState, behind: Sequence[Record]) -> dict[str, Any]:
    """Returns what the page shows of one letter, and of the first messages behind it."""
    letter = found.letter
    light = msgspec.structs.replace(letter, key=None, body=None, headers=())
    record = as_record(Found(found.consumer, light), key, full=True)
    return {
        **{name: value[:_BODY] if isinstance(value, str) else value for name, value in record.items()},
        "key": _short(letter.key),
        "headers": [(name[:_VALUE], _short(value)) for name, value in letter.headers[:_HEADERS]],
        "behind": [preview(record.body) for record in behind],
        "more_headers": max(len(letter.headers) - _HEADERS, 0),
        "body": None if letter.body is None else _body_of(letter.body, decoded),
    }


def history_row(entry: AuditEntry, count: int) -> dict[str, Any]:
    """Returns what the page shows of one command in the audit trail."""
    action = entry.action
    original = None if action.original is None else _body_of(action.original)["shown"]
    return {
        "consumer": entry.consumer,
        "verb": action.verb,
        "by": action.by,
        "at": action.at,
        "count": count,
        "original": original,
    }


def _body_of(body: bytes, decoded: str | None = None) -> dict[str, Any]:
    if decoded is not None:
        return {"size": len(body), "form": "decoded", "shown": decoded[:_BODY], "cut": len(decoded) > _BODY}
    try:
        text = body.decode()
    except UnicodeDecodeError:
        rows = (f"{at:06x}  {body[at : at + 16].hex(' ')}" for at in range(0, min(len(body), _BINARY), 16))
        return {"size": len(body), "form": "binary", "shown": "\n".join(rows), "cut": len(body) > _BINARY}
    if len(text) > _BODY:
        return {"size": len(body), "form": "text", "shown": text[:_BODY], "cut": True}
    form, shown = "text", text
    with suppress(msgspec.DecodeError, RecursionError):
        form, shown = "JSON", msgspec.json.format(text)
    return {"size": len(body), "form": form, "shown": shown if len(shown) <= 4 * _BODY else text, "editable": text}


def _short(value: bytes | None) -> str | None:
    if value is None:
        return None
    return value[:_VALUE].decode(errors="backslashreplace") + ("…" if len(value) > _VALUE else "")
