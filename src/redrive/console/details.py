"""A dead letter or its fate as the page shows it: all text, and none of it long enough to stall a browser."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from redrive.deadletters import AuditEntry, Found, KeyState, as_record

_BODY = 64 * 1024
_BINARY = 2048
_VALUE = 1024
_HEADERS = 200
_PREVIEW = 100
_IDS = 3
_LARGEST_EDIT = 2**20
# A body with one of these is not text. The letter's other bytes might not come back from an editor as they were.
_CONTROL_CODE = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")


def line_of(found: Found, key: KeyState) -> dict[str, Any]:
    """Returns one letter's row in the page's list."""
    consumer, letter = found
    return {
        "id": letter.id,
        "consumer": consumer,
        "at": letter.failure.failed_at,
        "key": preview(letter.key),
        "body": preview(letter.body),
        "error": (letter.failure.error_message or letter.failure.error_type)[:_PREVIEW],
        # How many messages wait behind it, or `None` if it holds no key.
        "parked": key.parked if key.hold_id else None,
        "overtaken": key.overtaken if key.known else None,
    }


def preview(value: bytes | None) -> str | None:
    """Returns the start of a key or a body, as text."""
    return None if value is None else value[: 4 * _PREVIEW].decode(errors="backslashreplace")[:_PREVIEW]


def detail_of(found: Found, decoded: str | None, key: KeyState) -> dict[str, Any]:
    """Returns what the page shows of one letter."""
    letter = found.letter
    light = msgspec.structs.replace(letter, key=None, body=None, headers=())
    record = as_record(Found(found.consumer, light), key, full=True)
    return {
        **{name: value[:_BODY] if isinstance(value, str) else value for name, value in record.items()},
        "key": (shown_key := _short(letter.key)),
        "key_is_whole": bool(shown_key and shown_key.encode() == letter.key),
        "headers": [(name[:_VALUE], _short(value)) for name, value in letter.headers[:_HEADERS]],
        "more_headers": max(len(letter.headers) - _HEADERS, 0),
        "body": None if letter.body is None else _body_of(letter.body, decoded),
        "edit": _edit_of(letter.body),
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
        "choice": action.choice or action.reason or ", ".join(action.ids[:_IDS]) + ", …" * (count > _IDS),
        "error": action.error,
        "original": original,
    }


def _body_of(body: bytes, decoded: str | None = None) -> dict[str, Any]:
    if decoded is not None:
        return {"size": len(body), "form": "decoded", "shown": decoded[:_BODY], "cut": len(decoded) > _BODY}
    try:
        text = body.decode()
    except UnicodeDecodeError:
        if not _CONTROL_CODE.search(body):
            return {
                "size": len(body),
                "form": "Latin-1",
                "shown": body[:_BODY].decode("latin-1"),
                "cut": len(body) > _BODY,
            }
        rows = (f"{at:06x}  {body[at : at + 16].hex(' ')}" for at in range(0, min(len(body), _BINARY), 16))
        return {"size": len(body), "form": "binary", "shown": "\n".join(rows), "cut": len(body) > _BINARY}
    if len(text) > _BODY:
        return {"size": len(body), "form": "text", "shown": text[:_BODY], "cut": True}
    form, shown = "text", text
    with suppress(msgspec.DecodeError, RecursionError):
        form, shown = "JSON", msgspec.json.format(text)
    return {"size": len(body), "form": form, "shown": shown if len(shown) <= 4 * _BODY else text}


def _edit_of(body: bytes | None) -> dict[str, str]:
    """The text to edit, with what turns it back into the same bytes, or else the reason why there is none."""
    if body is None:
        return {"refusal": "It has no body."}
    if len(body) > _LARGEST_EDIT:
        return {"refusal": "Its body is over 1 MiB."}
    if _CONTROL_CODE.search(body):
        return {"refusal": "Its body is binary."}
    # A browser's editor turns every line ending into LF.
    if len(newlines := set(re.findall(rb"\r\n|\r|\n", body))) > 1:
        return {"refusal": "Its body mixes line endings, which a browser would change."}
    newline = newlines.pop().decode() if newlines else "\n"
    try:
        return {"text": body.decode(), "encoding": "utf-8", "newline": newline}
    except UnicodeDecodeError:
        return {"text": body.decode("latin-1"), "encoding": "latin-1", "newline": newline}


def _short(value: bytes | None) -> str | None:
    if value is None:
        return None
    return value[:_VALUE].decode(errors="backslashreplace") + ("…" if len(value) > _VALUE else "")
