"""Scenarios publish numbers. These give them keys, and check each key's order."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Value = TypeVar("_Value")


def among(count: int) -> Callable[[int], str]:
    """A function that deals numbers out to that many keys."""
    return lambda number: f"key-{number % count}"


def by_key(values: Iterable[_Value], key: Callable[[_Value], Hashable]) -> dict[Hashable, list[_Value]]:
    """Each key's values, in the order given."""
    grouped = defaultdict(list)
    for value in values:
        grouped[key(value)].append(value)
    return grouped


def first_times(numbers: Iterable[int]) -> list[int]:
    """The numbers without their repeats."""
    return list(dict.fromkeys(numbers))
