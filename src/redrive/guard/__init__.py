"""Guards: time-out, circuit breaker, bulkhead, rate limit, retry and fallback. They need no broker."""

from redrive.guard.breaker import Breaker
from redrive.guard.bulkhead import Bulkhead
from redrive.guard.failures import BulkheadFull, CallTimedOut, RateLimited
from redrive.guard.guard import Guard, live_guards
from redrive.guard.live import LiveSettings
from redrive.guard.rate import Rate
from redrive.guard.snapshot import GuardSnapshot

__all__ = [
    "Breaker",
    "Bulkhead",
    "BulkheadFull",
    "CallTimedOut",
    "Guard",
    "GuardSnapshot",
    "LiveSettings",
    "Rate",
    "RateLimited",
    "live_guards",
]
