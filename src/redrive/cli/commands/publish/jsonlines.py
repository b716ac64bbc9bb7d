"""Reads JSON Lines as messages, a chunk at a time, keeping each line's bytes."""

import asyncio
import codecs
import os
import select
from collections.abc import AsyncIterator

import msgspec

from redrive.brokers.records import Record

LONGEST_LINE = 16 * 2**20
_CHUNK = 2**17
_POLL = 0.2
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NUMBER_STARTS = b"-0123456789"
_KINDS = {b"{": "an object", b"[": "an array", b"n": "null", b"t": "true", b"f": "false"}

_check = msgspec.json.Decoder(msgspec.Raw).decode
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_string = msgspec.json.Decoder(str).decode


class BadLine(Exception):
    """A line of input that cannot be published.

    The text completes a sentence that begins with the line's number. It never quotes the line.
    """


class Lines:
    """A reader that splits a file or a pipe into lines."""

    def __init__(self, descriptor: int) -> None:
        self.bytes_read = 0
        self._descriptor = descriptor

    async def batches(self) -> AsyncIterator[list[bytes]]:
        """The lines at hand, without their line feeds. An over-long line comes unfinished, and last."""
        unfinished = bytearray()
        while chunk := await self._read():
            first, *others = chunk.split(b"\n")
            unfinished += first
            if others:
                yield [bytes(unfinished), *others[:-1]]
                unfinished = bytearray(others[-1])
            elif len(unfinished) > LONGEST_LINE + len(b"\r"):
                break
        if unfinished:
            yield [bytes(unfinished)]

    async def _read(self) -> bytes:
        # A thread cannot be cancelled, so it only ever waits briefly, and takes nothing from the input.
        while not (await asyncio.to_thread(select.select, [self._descriptor], [], [], _POLL))[0]:
            pass
        chunk = os.read(self._descriptor, _CHUNK)
        self.bytes_read += len(chunk)
        return chunk


def record_of(line: bytes, key_field: str | None) -> Record | None:
    """Returns the message that a line stands for.

    `None` for a blank line. A byte-order mark may start any line, as in files that were joined together.
    """
    body = line.removeprefix(codecs.BOM_UTF8).removesuffix(b"\r")
    if len(body) > LONGEST_LINE:
        raise BadLine(f"is longer than the limit of {LONGEST_LINE // 2**20} MiB.{_advice(body)}")
    if not body or body.isspace():
        return None
    try:
        body.decode()
        if key_field is None or not body.lstrip().startswith(b"{"):
            _check(body)
        return Record(body, None if key_field is None else _key(body, key_field))
    except UnicodeDecodeError as error:
        raise BadLine(_wide(body) or f"is not UTF-8, at byte {error.start + 1}. Save the file as UTF-8.") from None
    except msgspec.DecodeError as error:
        cause = str(error).removeprefix("JSON is malformed: ").replace("Input data was truncated", "it ends too soon")
        raise BadLine(_wide(body) or f"is not JSON: {cause}.{_advice(body)}") from None
    except RecursionError:
        raise BadLine("is nested too deeply.") from None


def _key(body: bytes, path: str) -> bytes:
    value, rest = body.lstrip(), path
    while rest:
        fields = _fields(value) if value.startswith(b"{") else {}
        name, _, rest = (rest, "", "") if rest in fields else rest.partition(".")
        if name not in fields:
            alike = [found for found in fields if found.strip().lower() == name.lower()]
            raise BadLine(f"has no field {path!r} for --key." + (f" It has {alike[0]!r}." if alike else ""))
        value = bytes(fields[name])
    if value.startswith(b'"'):
        return _string(value).encode()
    if value[0] not in _NUMBER_STARTS:
        raise BadLine(f"has {_KINDS[value[:1]]} at {path!r}, and a key must be a string or a number.")
    return value  # As written, so that a long number keeps every digit.


def _wide(body: bytes) -> str | None:
    if body.startswith(_WIDE_MARKS) or (b"\0" in body[:2] and body[:4].strip(b"\0")):
        return (
            "is UTF-16, which PowerShell writes by default. Save the file as UTF-8, or use `iconv -f UTF-16 -t UTF-8`."
        )
    return None


def _advice(body: bytes) -> str:
    start = body[:200].strip()
    if start.startswith(b"["):
        return " If the file is one JSON array, give each item a line of its own with `jq -c '.[]'`."
    if start == b"{":
        return " If the file is pretty-printed, put each value on one line with `jq -c .`."
    if start.startswith((b"#", b"//", b"```")):
        return " JSON Lines has no comments or code fences: remove the line."
    if b"NaN" in body or b"Infinity" in body:
        return " JSON has no NaN or Infinity: use null."
    if b"\r" in body:
        return " If lines end with a bare carriage return, save the file with LF or CRLF endings."
    return " Remove the comma at its end." if body.rstrip().endswith(b"},") else ""
