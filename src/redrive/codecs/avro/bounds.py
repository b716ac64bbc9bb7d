"""Walks a body before fastavro reads it, since that trusts every length, count, index and depth that it is given."""

from collections.abc import Mapping
from typing import Any

from redrive.errors import BadMessage

DEEPEST = 100
# Nulls and empty records take no bytes, so the body's size does not limit how many it can claim.
SPARE_ITEMS = 100_000
# Turning bytes into a decimal takes quadratic time.
LONGEST_DECIMAL = 1000

_WIDTHS = {"null": 0, "float": 4, "double": 8}


class _Fault(Exception):
    where = ""


def check_bounds(body: bytes, start: int, schema: Any, named: Mapping[str, Any]) -> None:
    """`schema` is as fastavro parses it, and `named` holds the types that it refers to."""
    try:
        _Walk(body, start, named).over(schema, 0)
    except _Fault as fault:
        raise BadMessage(f"The body is not Avro of its schema: {fault} - at `${fault.where[:200]}`") from None


class _Walk:
    __slots__ = ("_at", "_body", "_items_left", "_named")

    def __init__(self, body: bytes, start: int, named: Mapping[str, Any]) -> None:
        self._body, self._at, self._named = body, start, named
        self._items_left = len(body) + SPARE_ITEMS

    def over(self, schema: Any, depth: int) -> None:
        if type(schema) is list:
            return self.over(schema[self._below(len(schema))], depth)
        if depth > DEEPEST:
            raise _Fault(f"it is nested over {DEEPEST} deep")
        kind = schema if type(schema) is str else schema["type"]
        if kind in ("string", "bytes"):
            length = self._number()
            if length > LONGEST_DECIMAL and schema is not kind and schema.get("logicalType") == "decimal":
                raise _Fault(f"a decimal is over {LONGEST_DECIMAL} bytes")
            self._skip(length)
        elif kind in ("int", "long"):
            if not -(2**31) <= self._number() < 2**31 and kind == "int":
                raise _Fault("an int is out of range")
        elif kind == "boolean":
            self._skip(1)
        elif kind in ("record", "error"):
            self._record(schema, depth)
        elif kind in _WIDTHS:
            self._skip(_WIDTHS[kind])
        elif kind == "enum":
            self._below(len(schema["symbols"]))
        elif kind == "fixed":
            self._skip(schema["size"])
        elif kind in ("array", "map"):
            self._blocks(("string", schema["values"]) if kind == "map" else (schema["items"],), depth)
        else:
            self.over(self._named[kind], depth)
        return None

    def _record(self, schema: Any, depth: int) -> None:
        for field in schema["fields"]:
            try:
                self.over(field["type"], depth + 1)
            except _Fault as fault:
                fault.where = f".{field['name']}{fault.where}"
                raise

    def _blocks(self, parts: tuple[Any, ...], depth: int) -> None:
        while count := self._number():
            if count < 0:
                self._number()  # The block's size in bytes, which readers need not use.
            self._items_left -= abs(count)
            if self._items_left < 0:
                raise _Fault("it claims more items than it can hold")
            for _ in range(abs(count)):
                for part in parts:
                    self.over(part, depth + 1)

    def _below(self, count: int) -> int:
        if not 0 <= (index := self._number()) < count:
            raise _Fault("a union or enum has no such member")
        return index

    def _skip(self, length: int) -> None:
        self._at += length
        if length < 0 or self._at > len(self._body):
            raise _Fault("a length is negative" if length < 0 else "it ends too soon")

    def _number(self) -> int:
        zigzag = 0
        for place, byte in enumerate(self._body[self._at : self._at + 10]):
            zigzag |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                if zigzag >> 64:
                    break
                self._at += place + 1
                return (zigzag >> 1) ^ -(zigzag & 1)
        raise _Fault("it ends too soon" if self._at + 10 > len(self._body) else "a number is over 64 bits")
