"""Adds up the answers of an app's processes into one picture, for `redrive status` and the console."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, get_args

from msgspec import Struct, structs

from redrive.brokers.port import Lag
from redrive.control.pauses import Pauses
from redrive.control.protocol import Answer, Gathered, GuardState, OutboxState, StuckEvent
from redrive.engine.controls import spell_pause
from redrive.engine.status import HELD_SHOWN, ConsumerState, HeldMessage, Parked

_WORST_BREAKER_FIRST = ("forced_open", "open", "half_open", "forced_closed", "closed", None)

# "paused" is an operator's doing, and "probing" an outage's. A consumer is "unknown" when its processes are silent.
State = Literal["paused", "probing", "running", "stopped", "unknown"]


class ConsumerView(Struct, frozen=True):
    """One consumer's state, added up over the app's processes."""

    name: str
    # It may hold in only some of the processes.
    state: State
    reason: str
    processes: int
    processes_in_state: int
    paused_for: float
    next_probe_in: float | None
    lag: Lag | None
    settled: dict[str, int]
    retries: dict[str, int]
    in_flight: int
    held_count: int
    blocked_keys: int
    held: list[HeldMessage]
    parked: Parked
    # Whether any process has its brake on.
    braking: bool
    # How many tries may run at once in all the processes. It falls while a dependency is overloaded.
    concurrency: int
    # The most guards that are down in any one process, with each tenant's counted apart.
    guards_down: int


def view_fleet(
    names: Iterable[str], gathered: Gathered, lags: Mapping[str, Lag], pauses: Pauses, *, is_known: bool = True
) -> list[ConsumerView]:
    """As `view_consumers`. A consumer that no process reports is unknown if some are silent, or may be paused."""
    views = view_consumers(names, gathered.answers, lags)
    for place, view in enumerate(views):
        if view.processes:
            continue
        if is_known and (pause := pauses.of(view.name)):
            reason = spell_pause(pause.request.by, pause.request.reason)
            views[place] = structs.replace(view, state="paused", reason=reason, paused_for=pause.age)
        elif gathered.missing or not is_known:
            views[place] = structs.replace(view, state="unknown")
    return views


def state_of(states: Iterable[ConsumerState]) -> State:
    """Returns a consumer's state, given each process's report of it."""
    return most_urgent("paused" if state.paused else "probing" if state.outage else "running" for state in states)


def most_urgent(states: Iterable[str]) -> State:
    """Returns the state that an operator most needs to see, of those that a consumer has in its processes."""
    found = set(states)
    return next((state for state in get_args(State) if state in found), "stopped")


def view_consumers(names: Iterable[str], answers: Sequence[Answer], lags: Mapping[str, Lag]) -> list[ConsumerView]:
    """Adds up the answers for each consumer. `lags` are those that the caller has measured."""
    reported = [state for answer in answers for state in answer.consumers]
    lags = worst_lags(answers, lags)
    return [
        _view(name, [state for state in reported if state.name == name], lags.get(name))
        for name in dict.fromkeys([*names, *(state.name for state in reported)])
    ]


def worst_lags(answers: Sequence[Answer], measured: Mapping[str, Lag] | None = None) -> dict[str, Lag]:
    """Returns each consumer's highest reported lag, since every process measures the whole group's.

    It adds the parked messages that these processes will bring back unaided, which the broker takes for settled.
    Where the broker counts only the messages that wait, it adds those that they have fetched.
    """
    pairs = [*(measured or {}).items(), *(pair for answer in answers for pair in answer.lags.items())]
    fetched = _add({state.name: state.fetched} for answer in answers for state in answer.consumers)
    returning = _add({state.name: state.parked.returning} for answer in answers for state in answer.consumers)
    return {
        name: replace(lag, count=lag.count + returning.get(name, 0) + lag.waiting_only * fetched.get(name, 0))
        for name, lag in sorted(pairs, key=lambda pair: pair[1].count)
    }


def worst_outboxes(answers: Sequence[Answer], missing: Sequence[Answer] = ()) -> list[OutboxState]:
    """Returns each outbox's worst reported state, since every process measures the same table.

    One that only the `missing` processes have reported is shown as out of reach.
    """
    stale = [structs.replace(box, reachable=False) for answer in missing for box in answer.outboxes]
    boxes = sorted(
        (box for answer in answers for box in answer.outboxes), key=lambda box: (not box.reachable, box.depth)
    )
    return [box for _, box in sorted({box.name: box for box in (*stale, *boxes)}.items())]


def stuck_events(answers: Sequence[Answer]) -> list[StuckEvent]:
    """Returns each stuck outbox event once, though several processes may relay its outbox."""
    return list({(it.outbox, it.id, it.created): it for answer in answers for it in answer.events}.values())


def add_up_guards(guards: Iterable[GuardState]) -> list[GuardState]:
    """Adds up the guards that share a name. The breaker's state is the worst of theirs."""
    by_name: dict[str, list[GuardState]] = {}
    for guard in guards:
        by_name.setdefault(guard.name, []).append(guard)
    return [
        GuardState(
            name,
            min((guard.breaker for guard in same), key=_WORST_BREAKER_FIRST.index),
            _add(guard.counts for guard in same),
            sum(guard.running for guard in same),
            sum(guard.queued for guard in same),
        )
        for name, same in sorted(by_name.items())
    ]


def _view(name: str, states: list[ConsumerState], lag: Lag | None) -> ConsumerView:
    paused, probing = [state for state in states if state.paused], [state for state in states if state.outage]
    pauses = [state.paused for state in paused if state.paused] or [state.outage for state in probing if state.outage]
    longest = max(pauses, key=lambda pause: pause.lasted, default=None)
    held = sorted((message for state in states for message in state.held), key=lambda message: -message.held_for)
    return ConsumerView(
        name,
        state_of(states),
        longest.reason if longest else "",
        len(states),
        len(pauses or states),
        longest.lasted if longest else 0.0,
        min((pause.next_probe_in for pause in pauses if pause.next_probe_in is not None), default=None),
        lag,
        _add(state.settled for state in states),
        _add(state.retries for state in states),
        sum(state.in_flight for state in states),
        sum(state.held_count for state in states),
        sum(state.blocked_keys for state in states),
        held[:HELD_SHOWN],
        Parked(
            sum(state.parked.keys for state in states),
            sum(state.parked.messages for state in states),
            max((state.parked.oldest_age for state in states), default=0.0),
            sum(state.parked.returning for state in states),
        ),
        any(state.braking for state in states),
        sum(state.concurrency for state in states),
        max((state.guards_down for state in states), default=0),
    )


def _add(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return dict(total)
