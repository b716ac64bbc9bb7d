"""Scenarios publish numbers. These give them keys, and check each key's order."""

from collections import defaultdict


def among(count):
    return lambda number: f"key-{number % count}"


def by_key(numbers, key):
    grouped = defaultdict(list)
    for number in numbers:
        grouped[key(number)].append(number)
    return grouped


def first_times(numbers):
    return list(dict.fromkeys(numbers))
