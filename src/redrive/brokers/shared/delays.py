"""The header that gives a delayed message's due time, and the ladder of fixed delays by which it gets there."""

import math
from dataclasses import replace

from redrive.brokers.port import Capabilities
from redrive.brokers.records import Record
from redrive.brokers.subscription import Subscription
from redrive.errors import ConfigError
from redrive.message import HeaderPairs, Headers
from redrive.values import Duration, seconds

# Its value is the epoch time in milliseconds, as decimal digits.
DUE_HEADER = "x-redrive-due"
_DAY = 86_400.0
MAX_DELAY = 366 * _DAY
# Each delay has a destination of its own, in which messages fall due in the order of their arrival. So none waits
# behind one that is due later, and none stays in one place for as long as a topic's retention.
LADDER = (1.0, 5.0, 30.0, 120.0, 600.0, 3600.0, 6 * 3600.0, _DAY)


def checked_delay(delay: Duration, name: str = "delay") -> float:
    """Returns the delay in seconds, or raises `ConfigError`."""
    if (length := seconds(delay, name)) > MAX_DELAY:
        raise ConfigError(f"{name} is in seconds, and may be at most 366 days; got {delay!r}.")
    return length


def with_due_time(record: Record, now: float) -> Record:
    """Returns the record with its delay, counted from the epoch time `now`, as a header."""
    if not record.delay:
        return record
    due = (DUE_HEADER, b"%d" % math.ceil((now + record.delay) * 1000))
    headers = [*(header for header in record.headers if header[0] != DUE_HEADER), due]
    return Record(record.body, record.key, headers, record.routing_key, record.properties)


def due_time(headers: HeaderPairs, now: float) -> float | None:
    """Returns the epoch time that the header gives, 0 if there is no header, or `None` if it is malformed."""
    digits = Headers(headers).get(DUE_HEADER, b"0")
    if not digits or len(digits) > 15 or not digits.isdigit():
        return None
    # The extra day allows for a publisher's clock.
    return due if (due := int(digits) / 1000) <= now + MAX_DELAY + _DAY else None


def ladder_for(capabilities: Capabilities) -> tuple[float, ...]:
    """The delays that this broker needs destinations for."""
    longest = math.inf if capabilities.max_delay is None else capabilities.max_delay
    return () if capabilities.schedules else tuple(delay for delay in LADDER if delay <= longest)


def with_ladder(subscription: Subscription, capabilities: Capabilities) -> Subscription:
    """Returns the subscription with the ladder among its delays, so that its plan has their destinations."""
    return replace(subscription, delays=tuple(sorted({*subscription.delays, *ladder_for(capabilities)})))
