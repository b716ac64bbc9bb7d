"""The test kit, with which a test publishes, injects faults, moves time and looks at what happened."""

import asyncio
from collections import ChainMap
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, Self, TypedDict, TypeVar, Unpack

from redrive.app import App
from redrive.brokers.records import Letter, Shard
from redrive.brokers.shared.parking.formats import decode_chunk, encode_key, hold_id
from redrive.brokers.subscription import Address, Subscription, checked_destination, name_of
from redrive.django import close_async_connections
from redrive.errors import ConfigError
from redrive.message import to_bytes
from redrive.patterns.matching import matched, named
from redrive.publisher import Publisher
from redrive.publishing import PublishOptions, make_record
from redrive.testing.capture import AppSender, Capture
from redrive.testing.faults import Fault
from redrive.testing.members import Member, kill_process
from redrive.testing.memory.cluster import FaultKind
from redrive.testing.memory.lot import unpacked
from redrive.testing.memory.topics import Published
from redrive.testing.stalls import describe_stall
from redrive.testing.tries import Injection, Try
from redrive.testing.world import World
from redrive.values import Duration, seconds, spell_duration, whole_number

_T = TypeVar("_T")
_WEEK = 7 * 24 * 3600.0
# A run gives up once it has waited for hung threads for this many real seconds, and more than three times `patience`.
_LEAST_WAIT_FOR_HUNG_THREADS = 5.0


class NeverIdle(AssertionError):
    """A run did not reach what it was waiting for. The text lists what is held."""


class FaultLimits(TypedDict, total=False):
    """How long a fault lasts. With neither setting, it lasts until it is ended."""

    times: int | None
    duration: Duration | None


class FaultTarget(FaultLimits, total=False):
    """Which tries a fault strikes; by default, all."""

    key: str | bytes | None
    source: Address | None
    when: Callable[[Try], object] | None


class Kit:
    """A test rig that runs `members` processes of each app on an in-memory broker, in virtual time.

    Time moves only in the `run` methods, which are plain calls in an async test too.

    Without a `seed`, every wait with jitter is its shortest. `patience` is how many real seconds the clock waits for a
    thread before taking it as hung.
    """

    def __init__(
        self, *apps: App, members: int = 1, partitions: int = 4, seed: int | None = None, patience: float = 10.0
    ) -> None:
        _check(apps)
        whole_number(members, "members", least=0)
        self._apps = apps
        self._hung_limit = max(3 * patience, _LEAST_WAIT_FOR_HUNG_THREADS)
        self._apps_with_patterns = [app for app in apps if any(each.subscription.pattern for each in app.consumers)]
        self._world = world = World(partitions, seed, patience)
        self.clock, self.server = world.clock, world.server
        # Every try so far, in the order in which they began; and every event, with its time.
        self.tries, self.events = world.log.tries, world.events
        # The members that are alive, and those that are not.
        self.members, self.ended = world.members, world.ended
        for subscription in self._subscriptions():
            self.server.group(subscription)
        self.run(self._open_for_publishing())
        for app in apps * members:
            self.start_member(app)

    @property
    def now(self) -> float:
        """Virtual seconds since the kit was made, to the millisecond."""
        return self._world.now

    # Messages.

    def publish(self, destination: Address, value: Any, **options: Unpack[PublishOptions]) -> None:
        """Publishes as `App.publish` does, but at once and untouched by faults."""
        record = make_record(checked_destination(destination), value, **options)
        self._capture.store(destination, record)

    def published(self, destination: Address) -> list[Published]:
        """Returns every message that has been published to the destination, in order."""
        return list(self.server.topic(name_of(destination)).messages)

    def dead_letters(self) -> list[Letter]:
        """Returns the dead letters of every consumer, invalid ones included, that have not been replayed."""
        letters = {letter.id: letter for found in self._subscriptions() for letter in self.server.letters(found)}
        return sorted(letters.values(), key=lambda letter: letter.failure.failed_at or 0)

    def replay(self, *letters: Letter) -> None:
        """Sends these dead letters, or all of them, back to the consumer that failed."""
        for subscription, letter in self._chosen(letters):
            self.server.replay(subscription, letter)

    def discard(self, *letters: Letter) -> None:
        """Deletes these dead letters, or all of them, which frees their keys."""
        for subscription, letter in self._chosen(letters):
            self.server.free_key(subscription, letter)
            self.server.removed_letters.add(letter.id)

    def release(self, *letters: Letter) -> None:
        """Frees the keys of these dead letters, or of all. The letters stay."""
        for subscription, letter in self._chosen(letters):
            self.server.free_key(subscription, letter)

    def parked(self, *letters: Letter) -> list[Published]:
        """The messages that wait behind these dead letters, or behind any, in order for each key."""
        holds = {hold_id(letter.message_id, letter.key) for letter in letters}
        found = []
        for subscription in self._subscriptions():
            values = ChainMap(*(progress.lot for progress in self.server.group(subscription).progress))
            blocked = self.server.parking(subscription).blocked
            for lane in (lane for hold, lanes in blocked.items() if hold in holds or not letters for lane in lanes):
                chunks = (decode_chunk(values[encode_key(chunk)], Shard("")) for chunk in lane.chunks)
                found += [each for chunk in chunks for each in chunk][lane.done :]
        return [unpacked(each.raw, each) for each in found]

    # Time.

    def run_for(self, duration: Duration) -> None:
        """Runs the app for this much virtual time."""
        self._world.run(bool, seconds(duration, "duration"))

    def run_until_idle(self, *, limit: Duration = _WEEK, max_tries: int | None = None) -> None:
        """Runs until every message is settled and committed, retries included.

        A message that is parked behind a dead letter counts as settled.
        """
        self._run_or_fail(self._is_idle, "The app is not idle", limit, max_tries)

    def run_until(
        self, condition: Callable[[], object], *, limit: Duration = _WEEK, max_tries: int | None = None
    ) -> None:
        """Runs until `condition()` is true, or raises `NeverIdle` at `limit` or `max_tries`."""
        self._run_or_fail(condition, "The condition is not met", limit, max_tries)

    def run(self, coroutine: Coroutine[Any, Any, _T], *, limit: Duration = _WEEK) -> _T:
        """Runs your own coroutine in virtual time, beside the app, and returns its result."""
        self._world.run(lambda: True, 0)  # Lets the members' lifespans open.
        task = self._world.test.start(coroutine)
        self._run_or_fail(task.done, "The coroutine has not returned", limit, None)
        return task.result()

    def after(self, delay: Duration, action: Callable[[], object]) -> None:
        """Calls `action` during a later run, once `delay` has passed."""
        self._world.loop.call_later(seconds(delay, "delay"), action, context=Context())

    # Faults in handlers. Each takes the place of the handler's call.

    def fail(self, error: BaseException | Callable[[], BaseException], **target: Unpack[FaultTarget]) -> Fault:
        """Makes tries raise `error` in place of calling the handler."""
        if not (isinstance(error, BaseException) or callable(error)):
            raise TypeError(f"fail() takes an exception, or a class or function that makes one; got {error!r}.")

        def raising() -> Coroutine[Any, Any, None]:
            made: object = error if isinstance(error, BaseException) else error()
            if not isinstance(made, BaseException):
                raise TypeError(f"The function given to fail() must return an exception; got {made!r}.")
            return _raise(made.with_traceback(None))

        return self._inject(raising, **target)

    def hang(self, **target: Unpack[FaultTarget]) -> Fault:
        """Makes tries wait for ever in place of calling the handler."""
        return self._inject(lambda: asyncio.Event().wait(), **target)

    def crash(self, **target: Unpack[FaultTarget]) -> Fault:
        """Makes tries kill their process in place of calling the handler."""
        return self._inject(kill_process, **target)

    # Faults in the broker.

    def refuse_publishes(self, destination: Address | None = None, **limits: Unpack[FaultLimits]) -> Fault:
        """Makes the broker refuse publishes to one destination, or to all."""
        return self._inject_in_broker("refuse", destination, limits)

    def lose_confirms(self, destination: Address | None = None, **limits: Unpack[FaultLimits]) -> Fault:
        """Makes the broker store messages without confirming them, so that publishers get `PublishTimedOut`."""
        return self._inject_in_broker("lose confirm", destination, limits)

    def fail_commits(self, **limits: Unpack[FaultLimits]) -> Fault:
        """Makes the consumers' commits fail."""
        return self._inject_in_broker("fail commit", None, limits)

    def broker_down(self, duration: Duration | None = None) -> Fault:
        """Makes the broker stop answering anyone."""
        return self.server.go_down(Fault(self.clock.now, duration=duration))

    # Processes.

    def start_member(self, app: App | None = None) -> Member:
        """Starts one more process of `app`, by default the first. Its groups rebalance."""
        return self._world.start_member(app or self._apps[0])

    def stop(self) -> None:
        """Shuts every member down cleanly, and runs until they have ended."""
        self._world.stop()

    def restart(self) -> None:
        """Acts out a deploy: every member shuts down cleanly, and then as many start."""
        self._world.restart()

    def close(self) -> None:
        """Stops the members and closes the kit's event loop."""
        if self._world.loop.is_closed():
            return
        try:
            if not self._world.loop.refusal:
                self.stop()
                # Django cannot drop its test database while a connection is open.
                self.run(close_async_connections())
        finally:
            self._world.unwind()
            if Publisher._captured_by is self._capture:
                Publisher._captured_by = None
            for app in self._apps:
                app._publisher = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _open_for_publishing(self) -> None:
        """Gives each app a publisher. Members run copies of an app, but handlers publish through the original."""
        self._capture = Publisher._captured_by = Capture(self.server)
        for app in self._apps:
            app._publisher = AppSender(self.server, self._capture)

    def _run_or_fail(self, done: Callable[[], object], text: str, limit: Duration, max_tries: int | None) -> None:
        began, tries = self.now, len(self.tries)
        # The default budget is enough for a day of probes, and for every waiting message to climb a long ladder.
        budget = 20_000 + 50 * self._backlog() if max_tries is None else max_tries
        loop = self._world.loop
        most_waited = loop.waited_in_vain + self._hung_limit
        self._world.run(
            lambda: done() or len(self.tries) - tries >= budget or loop.waited_in_vain > most_waited,
            seconds(limit, "limit"),
        )
        if not done():
            is_hung = loop.waited_in_vain > most_waited
            hint = "threads keep blocking, perhaps on a real server" if is_hung else "see limit= and max_tries="
            raise NeverIdle(
                f"{text} after {spell_duration(self.now - began)} and {len(self.tries) - tries} tries "
                f"({hint}).\n{describe_stall(self.server, self.members, self.tries)}"
            )

    def _subscriptions(self, *more_topics: str) -> list[Subscription]:
        found = [consumer.subscription for app in self._apps for consumer in named(app.consumers)]
        for app in self._apps_with_patterns:
            matches = matched(app.consumers, [*self.server.topics, *more_topics]).values()
            found += [pattern.subscription.for_topic(topic) for pattern, topic in matches]
        return found

    def _backlog(self) -> int:
        # A topic that a pattern matches has a backlog before any member has found it.
        for subscription in self._subscriptions() if self._apps_with_patterns else ():
            self.server.group(subscription)
        return sum(group.backlog for group in self.server.groups.values())

    def _is_idle(self) -> bool:
        if self._backlog() or self.server.unconfirmed:
            return False
        # Reading every lot is slow, and is needed only once no member knows of a message that is to come back.
        if any(engine.status.has_returning() for member in self.members for engine in member.runtime.engines):
            return False
        return not any(self.server.parking(subscription).returning for subscription in self._subscriptions())

    def _chosen(self, letters: tuple[Letter, ...]) -> list[tuple[Subscription, Letter]]:
        return [
            (subscription, letter)
            for subscription in self._subscriptions()
            for letter in self.server.letters(subscription)
            if letter.origin.source == subscription.name and (not letters or letter in letters)
        ]

    def _inject(self, act: Callable[[], Coroutine[Any, Any, object]], **target: Unpack[FaultTarget]) -> Fault:
        if unknown := target.keys() - FaultTarget.__optional_keys__:
            raise TypeError(f"Unknown argument {min(unknown)!r}: use key, source, when, times or duration.")
        key, source, when = to_bytes(target.get("key"), "A key"), target.get("source"), target.get("when")
        if source is not None and name_of(source) not in [it.name for it in self._subscriptions(name_of(source))]:
            raise ConfigError(f"No consumer reads {name_of(source)!r}, so this fault would never strike.")

        def applies(attempt: Try) -> object:
            targeted = key in (None, attempt.key) and (source is None or name_of(source) == attempt.source)
            return targeted and (when is None or when(attempt))

        fault = Fault(self.clock.now, target.get("times"), target.get("duration"))
        self._world.log.injections.append(Injection(fault, applies, act))
        return fault

    def _inject_in_broker(self, fault_kind: FaultKind, destination: Address | None, limits: FaultLimits) -> Fault:
        name = None if destination is None else name_of(destination)
        return self.server.inject(fault_kind, name, Fault(self.clock.now, **limits))


async def _raise(error: BaseException) -> None:
    raise error


def _check(apps: tuple[App, ...]) -> None:
    if not apps or not all(isinstance(app, App) for app in apps):
        raise ConfigError(f"Kit takes one App or more, as in Kit(app); got {apps!r}.")
    if running := next((app for app in apps if app._publisher), None):
        raise ConfigError(f"The app {running.name!r} is already running. Close the other Kit first.")
