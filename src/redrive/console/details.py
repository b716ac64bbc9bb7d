"""One dead letter as the page shows it: all of it text, and none of it long enough to stall a browser."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from redrive.brokers.records import Delivery, Letter, Shard
from redrive.consumer import Consumer
from redrive.deadletters import Found, as_record

_BODY = 64 * 1024
_BINARY = 2048
_VALUE = 1024
_HEADERS = 200


def detail_of(found: Found, consumer: Consumer) -> dict[str, Any]:
    letter = found.letter
    light = msgspec.structs.replace(letter, key=None, body=None, headers=())
    record = as_record(Found(found.consumer, light), full=True)
    return {
        **{name: value[:_BODY] if isinstance(value, str) else value for name, value in record.items()},
        "key": _short(letter.key),
        "headers": [(name[:_VALUE], _short(value)) for name, value in letter.headers[:_HEADERS]],
        "more_headers": max(len(letter.headers) - _HEADERS, 0),
        "body": None if letter.body is None else body_of(letter.body, partial(_decoded, letter, consumer)),
    }


def body_of(body: bytes, decode: Callable[[], str | None] = lambda: None) -> dict[str, Any]:
    try:
        text = body.decode()
    except UnicodeDecodeError:
        if (decoded := decode()) is not None:
            return {"size": len(body), "form": "decoded", "shown": decoded[:_BODY], "cut": len(decoded) > _BODY}
        rows = (f"{at:06x}  {body[at : at + 16].hex(' ')}" for at in range(0, min(len(body), _BINARY), 16))
        return {"size": len(body), "form": "binary", "shown": "\n".join(rows), "cut": len(body) > _BINARY}
    if len(text) > _BODY:
        return {"size": len(body), "form": "text", "shown": text[:_BODY], "cut": True}
    form, shown = "text", text
    with suppress(msgspec.DecodeError, RecursionError):
        form, shown = "JSON", msgspec.json.format(text)
    return {"size": len(body), "form": form, "shown": shown if len(shown) <= 4 * _BODY else text, "editable": text}


def _decoded(letter: Letter, consumer: Consumer) -> str | None:
    """A binary body, such as Avro, as its handler would get it."""
    delivery = Delivery(Shard(letter.origin.source), 0, letter.key, letter.body, letter.headers, 0)
    try:
        value = consumer.binding.decode(delivery)
        plain = msgspec.to_builtins(value, enc_hook=lambda other: getattr(other, "__dict__", str(other)), str_keys=True)
        return None if isinstance(value, bytes) else msgspec.json.format(msgspec.json.encode(plain)).decode()
    except Exception:  # The codec is the user's, and this may be the very body that it failed on.
        return None


def _short(value: bytes | None) -> str | None:
    if value is None:
        return None
    return value[:_VALUE].decode(errors="backslashreplace") + ("…" if len(value) > _VALUE else "")
