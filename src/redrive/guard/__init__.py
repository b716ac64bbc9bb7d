"""Guards: time-out, circuit breaker, bulkhead, rate limit, retry and fallback. They need no broker."""

from redrive.guard.failures import BulkheadFull, CallTimedOut, RateLimited
from redrive.guard.guard import Guard, live_guards
from redrive.guard.live.watcher import LiveSettings
from redrive.guard.parts.breaker import Breaker
from redrive.guard.parts.bulkhead import Bulkhead
from redrive.guard.parts.rate import Rate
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
