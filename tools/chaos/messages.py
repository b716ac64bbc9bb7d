"""The load. A message is a number, which decides its key and its fate."""

TOPIC, GROUP = "chaos", "ledger"
KEYS = 500


def key_of(number: int) -> int:
    return number % KEYS


def is_garbled(number: int) -> bool:
    return number % 1999 == 700


def always_fails(number: int) -> bool:
    return number % 997 == 300


def fails_once(number: int) -> bool:
    return number % 101 == 50


def is_healthy(number: int) -> bool:
    return not (is_garbled(number) or always_fails(number))


def body_of(number: int) -> bytes:
    return b"#%d" % number if is_garbled(number) else b"%d" % number


def number_of(body: bytes | None) -> int:
    return int((body or b"").removeprefix(b"#"))
