"""Each library's time-out, breaker, bulkhead and retry around a function. An open breaker stays open for the run."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

TIMEOUT, SLOTS, TRIES, OPEN_FOR, WINDOW = 5, 10, 3, 3600, 20


def redrive(function, timeout):
    from redrive import Breaker, Guard, Retry

    breaker = Breaker(open_for=OPEN_FOR)
    return Guard("dependency", timeout=timeout, breaker=breaker, concurrency=SLOTS, retry=Retry(TRIES - 1))(function)


def pyresilience(function, timeout, window=0):
    """At its quickest: its breaker counts only failures in a row, and it keeps no totals."""
    from pyresilience import BulkheadConfig, CircuitBreakerConfig, RetryConfig, TimeoutConfig, resilient

    return resilient(
        timeout=timeout and TimeoutConfig(seconds=timeout),
        circuit_breaker=CircuitBreakerConfig(recovery_timeout=OPEN_FOR, sliding_window_size=window),
        bulkhead=BulkheadConfig(max_concurrent=SLOTS),
        retry=RetryConfig(max_attempts=TRIES, retry_on=(ConnectionError,)),
    )(function)


def pyresilience_by_rate(function, timeout):
    """With a breaker that judges a failure rate, as ours does, over the fewest calls that ours would judge."""
    return pyresilience(function, timeout, WINDOW)


def tenacity(function, timeout):
    """With circuitbreaker, a semaphore, and `asyncio.timeout` or an executor."""
    from circuitbreaker import circuit
    from tenacity import retry, retry_if_exception_type, stop_after_attempt

    if inspect.iscoroutinefunction(function):
        slots = asyncio.Semaphore(SLOTS)

        async def limited():
            async with slots, asyncio.timeout(timeout):
                return await function()
    else:
        slots, threads = threading.Semaphore(SLOTS), ThreadPoolExecutor(SLOTS)

        def limited():
            with slots:
                return threads.submit(function).result(timeout) if timeout else function()

    retrying = retry(stop=stop_after_attempt(TRIES), retry=retry_if_exception_type(ConnectionError), reraise=True)
    return retrying(circuit(recovery_timeout=OPEN_FOR)(limited))


def bare_call(function, timeout):
    return function


def bare_hand_over(function, timeout):
    """The least that frees a caller from a sync call: one thread that is always there, and a wait with a limit."""
    calls, results = SimpleQueue(), SimpleQueue()

    def serve():
        while True:
            results.put(calls.get()())

    def call():
        calls.put(function)
        return results.get(timeout=timeout)

    threading.Thread(target=serve, daemon=True).start()
    return call


def bare_raise(function, timeout):
    async def refuse():
        raise ConnectionError("the circuit is open")

    return refuse
