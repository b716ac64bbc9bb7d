"""The load. A message is a number, which decides its key and its fate."""

from collections.abc import Container

TOPIC, GROUP = "chaos", "ledger"
KEYS = 500
# One message in this many is garbled, and one in this many fails until it is mended.
_GARBLED_EVERY, _FAILING_EVERY = 19_997, 997
_FIRST_GARBLED, _FIRST_FAILING = 700, 300


def key_of(number: int) -> int:
    return number % KEYS


def is_garbled(number: int) -> bool:
    return number % _GARBLED_EVERY == _FIRST_GARBLED


def fails_until_mended(number: int) -> bool:
    return number % _FAILING_EVERY == _FIRST_FAILING


def fails_once(number: int) -> bool:
    return number % 101 == 50


def is_healthy(number: int) -> bool:
    return not (is_garbled(number) or fails_until_mended(number))


def count_runnable(end: int, handled: Container[int], given_up: Container[int]) -> int:
    """How many of the messages before `end` can succeed with no help. The rest are bad, or wait behind one that is."""
    bad = {*range(_FIRST_GARBLED, end, _GARBLED_EVERY), *range(_FIRST_FAILING, end, _FAILING_EVERY)}
    stopped: set[int] = set()
    for number in sorted(bad):
        if number not in handled and number not in stopped:
            stopped.update([number] if number in given_up else range(number, end, KEYS))
    return end - len(stopped)


def body_of(number: int) -> bytes:
    return b"#%d" % number if is_garbled(number) else b"%d" % number


def number_of(body: bytes | None) -> int:
    return int((body or b"").removeprefix(b"#"))
