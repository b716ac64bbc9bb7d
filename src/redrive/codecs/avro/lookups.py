"""A cache of a server's answers, for a codec that cannot await. Each request runs on a thread."""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from redrive.errors import BadMessage, ConfigError, Rejected, Unavailable
from redrive.forks import reset_in_child

T = TypeVar("T")
logger = logging.getLogger("redrive")

# How long callers, the event loop among them, wait for a server that answered last time.
_WAIT_TIMEOUT = 1.0
# How long a failure is cached before the request is made again.
_ERROR_TTL = 1.0
_MAX_REQUESTS = 4
_CACHE_SIZE = 10_000


class NotAnswering(Rejected, Unavailable):
    """The schema registry is down or slow. This is a refusal, so it costs the message no try under any policy."""

    retry_after: float

    def __init__(self, text: str, *, retry_after: float) -> None:
        Unavailable.__init__(self, text, retry_after=retry_after)
        self.guard = "schema registry"


class _Lookup:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.ended = threading.Event()
        self.expires = float("inf")
        self.value: Any = None
        self.error: Exception | None = None


class Lookups:
    """The cached answers of one server, and its requests in progress."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._known: dict[Hashable, _Lookup] = {}
        self._start_without_threads()
        reset_in_child(self, Lookups._start_without_threads)

    def _start_without_threads(self) -> None:
        """A forked child keeps the answers, but has none of the threads that were asking or held the lock."""
        self._known = {question: lookup for question, lookup in self._known.items() if lookup.ended.is_set()}
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(_MAX_REQUESTS)
        self._down = False

    def answer(self, question: Hashable, ask: Callable[[], T]) -> T:
        """Returns the cached result of `ask`, or raises `NotAnswering` if it does not come soon.

        `ask` raises `BadMessage` or `ConfigError` for a definite no. Any other error is an outage.
        """
        lookup = self._lookup(question, ask)
        wait = 0 if lookup is None or self._down else lookup.began + _WAIT_TIMEOUT - time.monotonic()
        # An ended lookup is not waited for, since its event's lock may have been held when the process forked.
        if lookup is None or not (lookup.ended.is_set() or lookup.ended.wait(max(wait, 0))):
            if wait:
                self._mark(down=True, why="it is slow")
            raise NotAnswering(f"{self._server} has not answered yet", retry_after=_ERROR_TTL / 4)
        if isinstance(lookup.error, BadMessage | ConfigError):
            raise type(lookup.error)(*lookup.error.args)
        if lookup.error:
            raise NotAnswering(f"{self._server} is not answering: {lookup.error}", retry_after=_ERROR_TTL / 2)
        value: T = lookup.value
        return value

    def _lookup(self, question: Hashable, ask: Callable[[], object]) -> _Lookup | None:
        with self._lock:
            lookup = self._known.get(question)
            if lookup is not None and time.monotonic() < lookup.expires:
                return lookup
            if not self._slots.acquire(blocking=False):
                return None
            if len(self._known) >= _CACHE_SIZE:
                del self._known[next(iter(self._known))]
            lookup = self._known[question] = _Lookup()
        threading.Thread(target=self._run, args=(lookup, ask), name="redrive-registry", daemon=True).start()
        return lookup

    def _run(self, lookup: _Lookup, ask: Callable[[], object]) -> None:
        try:
            lookup.value = ask()
        except Exception as error:
            lookup.error, lookup.expires = error, time.monotonic() + _ERROR_TTL
        answered = lookup.error is None or isinstance(lookup.error, BadMessage | ConfigError)
        self._mark(down=not answered, why=str(lookup.error))
        self._slots.release()
        lookup.ended.set()

    def _mark(self, *, down: bool, why: str) -> None:
        if down and not self._down:
            logger.warning("%s is not answering, so messages that need it wait: %s", self._server, why)
        elif self._down and not down:
            logger.warning("%s is answering again", self._server)
        self._down = down
