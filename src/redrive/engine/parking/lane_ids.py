"""Names a parked lane in bytes that every process derives alike from its key, or from its order function's value."""

import dataclasses
from collections.abc import Hashable
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from fractions import Fraction

from redrive.brokers.records import Delivery
from redrive.brokers.shared.parking.formats import id_of_key

_MOST_DIGITS = 64


class LaneIds:
    """Finds a delivery's parked lane: by its order function's value if `by_value`, and otherwise by its key."""

    def __init__(self, *, by_value: bool) -> None:
        self._by_value = by_value
        # A value may have an `__eq__` of its own, which its id cannot know of.
        self._ids: dict[Hashable, bytes] = {}
        self._values: dict[bytes, Hashable] = {}

    def of(self, delivery: Delivery) -> bytes | None:
        """Returns the id of the delivery's lane, or `None` if the message has no order."""
        if not self._by_value:
            return None if delivery.key is None else id_of_key(delivery.key)
        return None if delivery.lane is None else self._ids.get(delivery.lane) or id_of_value(delivery.lane)

    def remember(self, delivery: Delivery, lane_id: bytes) -> None:
        """Gives this id to every value that equals the delivery's, until `forget`."""
        if self._by_value:
            self._ids[delivery.lane], self._values[lane_id] = lane_id, delivery.lane

    def forget(self, lane_id: bytes) -> None:
        """The lane has ended."""
        if lane_id in self._values:
            self._ids.pop(self._values.pop(lane_id), None)


def id_of_value(value: Hashable) -> bytes:
    """Values that are equal get one id, as `1`, `1.0` and `True` do. Text and bytes get the id of that key."""
    if isinstance(value, bytes):
        return id_of_key(value)
    return id_of_key((str.__str__(value) if isinstance(value, str) else _spell(value)).encode(errors="surrogatepass"))


def _spell(value: object) -> str:
    """Writes a value alike in every process. `repr` may hold an address, and lists a set in no fixed order."""
    if isinstance(value, str | bytes):
        return (str if isinstance(value, str) else bytes).__repr__(value)
    if isinstance(value, int | float | Decimal | Fraction):
        return _spell_number(value)
    if isinstance(value, tuple | list):
        return f"({','.join(map(_spell, value))})"
    if isinstance(value, frozenset | set):
        return f"{{{','.join(sorted(map(_spell, value)))}}}"
    if isinstance(value, dict):
        return _spell(frozenset(map(_spell, value.items())))
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return value.astimezone(UTC).isoformat()
    return f"{type(value).__name__}:{_spell_object(value)}"


def _spell_number(value: float | Decimal | Fraction) -> str:
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) > _MOST_DIGITS:
        return str(value)  # As a fraction, it could take all the memory there is.
    try:
        numerator, denominator = value.as_integer_ratio()
    except (ValueError, OverflowError):
        return str(float(value))
    return f"{numerator:x}/{denominator:x}"


def _spell_object(value: object) -> str:
    kind = type(value)
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, type):
        return value.__qualname__
    if dataclasses.is_dataclass(value):
        return _spell([getattr(value, field.name) for field in dataclasses.fields(value) if field.compare])
    if fields := getattr(kind, "__struct_fields__", None) or getattr(kind, "model_fields", None):
        return _spell([getattr(value, name) for name in fields])
    if kind.__repr__ is not object.__repr__:
        return repr(value)
    slots = (name for base in kind.__mro__ for name in getattr(base, "__slots__", ()) if not name.startswith("__"))
    return _spell([getattr(value, "__dict__", {}), *(getattr(value, name, None) for name in slots)])
