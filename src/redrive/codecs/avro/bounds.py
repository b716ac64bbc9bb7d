"""Checks a body before fastavro reads it, since fastavro trusts every length, count, index and depth in it."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from redrive.errors import BadMessage

MAX_DEPTH = 100
# Nulls and empty records take no bytes, so the body's size does not limit how many it can claim.
SPARE_ITEMS = 100_000
# Turning bytes into a decimal takes quadratic time.
LONGEST_DECIMAL = 1000

_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}
# The numbers that are written in one byte, by that byte. Looking one up spares most values a call of `_read_varint`.
_ONE_BYTE = [(byte >> 1) ^ -(byte & 1) if byte < 0x80 else None for byte in range(256)]
_TOO_SOON = "it ends too soon"
_LONG_DECIMAL = f"a decimal is over {LONGEST_DECIMAL} bytes"

# A step skips one value. It takes the body, an offset, the depth and the items left, and returns the next offset.
_Step = Callable[[bytes, int, int, list[int]], int]


class _Fault(Exception):
    where = ""


def _as_fault(error: _Fault | IndexError, field: str = "") -> _Fault:
    """Returns the fault as seen from outside `field`. An `IndexError` is a read past the body's end."""
    fault = error if isinstance(error, _Fault) else _Fault(_TOO_SOON)
    fault.where = field + fault.where
    return fault


class Bounds:
    """A check that a body's lengths, counts and depth are safe to decode with one schema.

    `schema` is as fastavro parses it, and `named` holds the types that it refers to.
    """

    def __init__(self, schema: Any, named: Mapping[str, Any]) -> None:
        self._named = {name: self._step(definition) for name, definition in named.items()}
        self._walk = self._step(schema)

    def check(self, body: bytes) -> None:
        """Raises `BadMessage` unless the body's value is within the limits."""
        try:
            self._walk(body, 0, 0, [len(body) + SPARE_ITEMS])
        except (_Fault, IndexError) as error:
            fault = _as_fault(error)
            raise BadMessage(f"The body is not Avro of its schema: {fault} - at `${fault.where[:200]}`") from None

    def _step(self, schema: Any) -> _Step:
        if isinstance(schema, list):
            return _choice([self._step(member) for member in schema])
        details = schema if isinstance(schema, dict) else {"type": schema}
        longest = LONGEST_DECIMAL if details.get("logicalType") == "decimal" else math.inf
        match kind := details["type"]:
            case "string" | "bytes":
                return _sized(longest)
            case "int" | "long":
                return _whole(2**31 if kind == "int" else 2**63)
            case "record" | "error":
                return _record([(field["name"], self._step(field["type"])) for field in schema["fields"]])
            case "enum":
                return _choice([_fixed(0)] * len(schema["symbols"]))
            case "fixed":
                return _fixed(schema["size"]) if schema["size"] <= longest else _long_decimal
            case "array":
                return _blocks(self._step(schema["items"]))
            case "map":
                return _blocks(self._step("string"), self._step(schema["values"]))
            case _ if kind in _WIDTHS:
                return _fixed(_WIDTHS[kind])
        # A named type is looked up only when it is met, since it may refer to itself.
        return lambda *place: self._named[kind](*place)


def _sized(longest: float) -> _Step:
    def step(body: bytes, at: int, depth: int, items_left: list[int]) -> int:
        if (length := _ONE_BYTE[body[at]]) is None:
            length, at = _read_varint(body, at)
        else:
            at += 1
        if length > longest:
            raise _Fault(_LONG_DECIMAL)
        if length < 0 or at + length > len(body):
            raise _Fault("a length is negative" if length < 0 else _TOO_SOON)
        return at + length

    return step


def _fixed(width: int) -> _Step:
    def step(body: bytes, at: int, depth: int, items_left: list[int]) -> int:
        if at + width > len(body):
            raise _Fault(_TOO_SOON)
        return at + width

    return step


def _whole(limit: int) -> _Step:
    def step(body: bytes, at: int, depth: int, items_left: list[int]) -> int:
        # A number of one or two bytes is within any limit.
        if body[at] < 0x80:
            return at + 1
        if body[at + 1] < 0x80:
            return at + 2
        number, at = _read_varint(body, at)
        if not -limit <= number < limit:
            raise _Fault("an int is out of range")
        return at

    return step


def _choice(members: list[_Step]) -> _Step:
    def step(body: bytes, at: int, depth: int, items_left: list[int]) -> int:
        if (index := _ONE_BYTE[body[at]]) is None:
            index, at = _read_varint(body, at)
        else:
            at += 1
        if not 0 <= index < len(members):
            raise _Fault("a union or enum has no such member")
        return members[index](body, at, depth, items_left)

    return step


def _record(fields: list[tuple[str, _Step]]) -> _Step:
    def step(body: bytes, at: int, depth: int, items_left: list[int]) -> int:
        inner = depth + 1 if depth < MAX_DEPTH or not fields else _too_deep()
        for name, field in fields:
            try:
                at = field(body, at, inner, items_left)
            except (_Fault, IndexError) as error:
                raise _as_fault(error, f".{name}") from None
        return at

    return step


def _blocks(*parts: _Step) -> _Step:
    def step(body: bytes, at: int, depth: int, items_left: list[int]) -> int:
        while True:
            count, at = _read_varint(body, at)
            if not count:
                return at
            if count < 0:
                _, at = _read_varint(body, at)  # The block's size in bytes, which readers need not use.
            items_left[0] -= abs(count)
            if items_left[0] < 0:
                raise _Fault("it claims more items than it can hold")
            inner = depth + 1 if depth < MAX_DEPTH else _too_deep()
            for _ in range(abs(count)):
                for part in parts:
                    at = part(body, at, inner, items_left)

    return step


def _long_decimal(*place: object) -> NoReturn:
    raise _Fault(_LONG_DECIMAL)


def _too_deep() -> NoReturn:
    raise _Fault(f"it is nested over {MAX_DEPTH} deep")


def _read_varint(body: bytes, at: int) -> tuple[int, int]:
    """Reads a zigzag varint, and returns it with the offset after it."""
    zigzag = byte = body[at]
    shift = 7
    while byte > 0x7F:
        at += 1
        byte = body[at]
        zigzag += (byte - 1) << shift  # The 1 cancels the last byte's continuation bit.
        if shift == 63 and byte > 1:
            raise _Fault("a number is over 64 bits")
        shift += 7
    return (zigzag >> 1) ^ -(zigzag & 1), at + 1
