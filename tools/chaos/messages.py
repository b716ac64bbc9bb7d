"""The load. A message is a number, which decides its key and its fate."""

from collections.abc import Container

TOPIC, GROUP = "chaos", "ledger"
KEYS = 500
# One message in this many is garbled, and one in this many fails until it is mended.
_GARBLED_EVERY, _FAILING_EVERY = 19_997, 997
_FIRST_GARBLED, _FIRST_FAILING = 700, 300


def key_of(number: int) -> int:
    """Returns the message's key."""
    return number % KEYS


def is_garbled(number: int) -> bool:
    """Whether the message's body does not decode."""
    return number % _GARBLED_EVERY == _FIRST_GARBLED


def fails_until_mended(number: int) -> bool:
    """Whether the message fails on every try until the operator mends the handler."""
    return number % _FAILING_EVERY == _FIRST_FAILING


def fails_once(number: int) -> bool:
    """Whether the message fails on its first try."""
    return number % 101 == 50


def is_healthy(number: int) -> bool:
    """Whether the message must never become a dead letter."""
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
    """Returns the body to publish, which is not JSON if the message is garbled."""
    return b"#%d" % number if is_garbled(number) else b"%d" % number


def number_of(body: bytes | None) -> int:
    """Returns the message that a body stands for, garbled or not."""
    return int((body or b"").removeprefix(b"#"))
