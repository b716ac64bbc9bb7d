"""A cache of a server's answers, for a codec that cannot await. Each request runs on a thread."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from redrive.codecs.waiting import LookupPending
from redrive.current import current_try, running_loop
from redrive.errors import BadMessage, ConfigError, Rejected, Unavailable
from redrive.forks import reset_in_child
from redrive.telemetry.logs import logger

T = TypeVar("T")

# How long a request may take before the server counts as down.
_WAIT_TIMEOUT = 5.0
_ASK_AGAIN_AFTER = 0.02
# How long a failure is cached before the request is made again.
_ERROR_TTL = 1.0
# How long a definite no is kept for the caller that asked, which may be slow to come back for it.
_UNREAD_TTL = 30.0
_MAX_REQUESTS = 4
_CACHE_SIZE = 10_000
_GUARD = "schema registry"


class NotAnswering(Rejected, Unavailable):
    """The schema registry is down or slow. This is a refusal, so it costs the message no try under any policy."""

    retry_after: float

    def __init__(self, text: str, *, retry_after: float) -> None:
        Unavailable.__init__(self, text, retry_after=retry_after)
        self.guard = _GUARD


class _Lookup:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.ended = threading.Event()
        self.expires = float("inf")
        self.value: Any = None
        self.error: BaseException | None = None


class Lookups:
    """The cached answers of one server, and its requests in progress."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._known: dict[Hashable, _Lookup] = {}
        self._start_without_threads()
        reset_in_child(self, Lookups._start_without_threads)

    def _start_without_threads(self) -> None:
        """Resets the threads' state. A forked child keeps the answers, but has none of the threads that were asking."""
        self._known = {question: lookup for question, lookup in self._known.items() if lookup.ended.is_set()}
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(_MAX_REQUESTS)
        self._down = False

    def answer(self, question: Hashable, ask: Callable[[], T], *, reading: bool = False) -> T:
        """Returns the cached result of `ask`, which raises `BadMessage` or `ConfigError` for a definite no.

        Any other error of `ask` is an outage, and raises `NotAnswering`. A caller that must not wait for a first answer
        gets `LookupPending`. `reading` says that the answer is needed to decode a message.
        """
        lookup = self._known.get(question)
        if lookup is None or lookup.value is None:
            while (lookup := self._lookup(question, ask)) is None or not lookup.ended.is_set():
                self._wait_for(lookup, reading)
            self._raise_error_of(lookup)
        value: T = lookup.value
        return value

    def _wait_for(self, lookup: _Lookup | None, reading: bool) -> None:
        """Waits a moment for a request, or for a free thread if `lookup` is `None`."""
        age = time.monotonic() - lookup.began if lookup else 0
        if age > _WAIT_TIMEOUT:
            self._mark(down=True, why="it is slow")
        if self._down:
            raise NotAnswering(f"{self._server} has not answered yet", retry_after=_ERROR_TTL / 4)
        if not _may_block(reading):
            wait = max(_ASK_AGAIN_AFTER, age / 4)
            raise LookupPending(f"{self._server} is being asked for a schema", guard=_GUARD, retry_after=wait)
        (lookup.ended.wait if lookup else time.sleep)(_ASK_AGAIN_AFTER)

    def _raise_error_of(self, lookup: _Lookup) -> None:
        if lookup.error is None:
            return
        lookup.expires = min(lookup.expires, time.monotonic() + _ERROR_TTL)
        if isinstance(lookup.error, BadMessage | ConfigError):
            raise type(lookup.error)(*lookup.error.args)
        raise NotAnswering(f"{self._server} is not answering: {lookup.error}", retry_after=_ERROR_TTL / 2)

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
        try:
            threading.Thread(target=self._run, args=(lookup, ask), name="redrive-registry", daemon=True).start()
        except RuntimeError as error:  # The process has run out of threads, which is not the message's fault.
            self._end(lookup, error)
        return lookup

    def _run(self, lookup: _Lookup, ask: Callable[[], object]) -> None:
        try:
            lookup.value = ask()
        except BaseException as error:
            self._end(lookup, error)
        else:
            self._end(lookup, None)

    def _end(self, lookup: _Lookup, error: BaseException | None) -> None:
        answered = error is None or isinstance(error, BadMessage | ConfigError)
        if error:
            lookup.error, lookup.expires = error, time.monotonic() + (_UNREAD_TTL if answered else _ERROR_TTL)
        with self._lock:
            self._mark(down=not answered, why=str(error))
            self._slots.release()
            lookup.ended.set()

    def _mark(self, *, down: bool, why: str) -> None:
        if down and not self._down:
            logger.warning("%s is not answering, so messages that need it wait: %s", self._server, why)
        elif self._down and not down:
            logger.warning("%s is answering again", self._server)
        self._down = down


def _may_block(reading: bool) -> bool:
    """Whether this thread may wait. An event loop may not, nor may a try whose handler has yet to get its body."""
    if (loop := running_loop()) is None:
        if not reading or (attempt := current_try.get()) is None:
            return True
        loop = attempt.task.get_loop()
    # The test kit's clock would race ahead while a real server answers.
    return getattr(loop, "has_virtual_time", False)
