"""Shows the state of an app's processes, for people and as records."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct, to_builtins
from rich.table import Column
from rich.text import Text

from redrive.cli.terminal import numbers, out, table
from redrive.control.overview import ConsumerView, add_up_guards, worst_outboxes
from redrive.control.protocol import Answer, Gathered
from redrive.telemetry.logs import printable
from redrive.values import spell_age, spell_duration, spell_error

_STYLES = {"running": "green", "probing": "bold yellow", "paused": "bold cyan", "stopped": "dim", "unknown": "bold red"}


def status_records(gathered: Gathered, consumers: Sequence[ConsumerView]) -> Iterator[dict[str, Any]]:
    """Yields what `status --json` writes: a record for each process, consumer, guard and outbox."""
    answers = gathered.answers
    yield from ({"kind": "process", **answer.process()} for answer in answers)
    yield from ({"kind": "process", **answer.process(answering=False)} for answer in gathered.missing)
    guards = add_up_guards(guard for answer in answers for guard in answer.guards)
    parts: dict[str, Sequence[Struct]] = {
        "consumer": consumers,
        "guard": guards,
        "outbox": worst_outboxes(answers),
    }
    yield from ({"kind": kind, **to_builtins(part)} for kind, found in parts.items() for part in found)


def print_status(gathered: Gathered, consumers: Sequence[ConsumerView]) -> None:
    """Prints the processes' answers as tables."""
    answers = gathered.answers
    _print_processes(gathered)
    _print_consumers(consumers)
    _print_parked(consumers)
    _print_held(consumers)
    if guards := add_up_guards(guard for answer in answers for guard in answer.guards):
        grid = table("guard", "breaker", *map(numbers, ("succeeded", "failed", "refused")))
        for guard in guards:
            sums = (("success",), ("error", "timeout"), ("rejected", "circuit_open"))
            counts = (f"{sum(guard.counts.get(name, 0) for name in names):,}" for names in sums)
            grid.add_row(printable(guard.name), (guard.breaker or "-").replace("_", " "), *counts)
        out.print("", grid)
    if outboxes := worst_outboxes(answers):
        grid = table("outbox", *map(numbers, ("unsent", "oldest", "deferred", "set aside")))
        for box in outboxes:
            age = spell_duration(box.oldest_age) if box.depth else "-"
            figures = [f"{box.depth:,}", age, f"{box.deferred:,}", f"{box.set_aside:,}"] if box.reachable else "????"
            grid.add_row(printable(box.name), *figures)
        out.print("", grid)
        for box in outboxes:
            if not box.reachable:
                out.print(f"The database of {printable(box.name)} does not answer.")


def _print_processes(gathered: Gathered) -> None:
    grid = table(Column("process", overflow="fold"), "release", "state", numbers("up for"), numbers("last heartbeat"))
    for answer in (*gathered.answers, *gathered.missing):
        grid.add_row(
            printable(f"{answer.host}:{answer.pid}"),
            printable(answer.release or f"redrive {answer.redrive}"),
            Text("does not answer", "bold red") if answer in gathered.missing else _health_of(answer),
            spell_age(answer.uptime),
            f"{spell_age(answer.last_heartbeat)} ago",
        )
    if grid.row_count:
        out.print(grid)
    # Thirty processes usually have the same trouble.
    reasons = Counter(
        text for it in gathered.answers for text in dict.fromkeys((*it.not_ready, *it.problems, it.why_deaf)) if text
    )
    for text, processes in reasons.items():
        out.print(f"In {processes:,} of {len(gathered.answers):,}: {printable(text)}")


def _health_of(answer: Answer) -> Text:
    if answer.phase != "running":
        return Text(printable(answer.phase), "bold yellow")
    return Text("not ready", "bold yellow") if answer.not_ready else Text("ready", "green")


def _print_consumers(consumers: Sequence[ConsumerView]) -> None:
    grid = table("consumer", "state", *map(numbers, ("lag", "running", "held", "succeeded", "dead letters")))
    for view in consumers:
        state: str = "brake on" if view.braking and view.state == "probing" else view.state
        if view.processes_in_state < view.processes:
            state += f" in {view.processes_in_state} of {view.processes}"
        if view.next_probe_in is not None:
            state += f", next in {spell_duration(round(view.next_probe_in, 1))}"
        settled = view.settled
        dead_letters = settled.get("dead_lettered", 0) + settled.get("invalid", 0)
        counts = (view.in_flight, view.held_count, settled.get("succeeded", 0), dead_letters)
        figures = (f"{number:,}" if view.processes else "-" for number in counts)
        lag = f"{view.lag.count:,}" if view.lag else "?"
        grid.add_row(printable(view.name), Text(state, _STYLES[view.state]), lag, *figures)
    if consumers:
        out.print("", grid)
    for view in consumers:
        if view.reason:
            out.print(printable(f"{view.name}: {view.reason}"))


def _print_parked(consumers: Sequence[ConsumerView]) -> None:
    grid = table("consumer", *map(numbers, ("parked keys", "messages waiting", "oldest", "coming back")))
    for view in consumers:
        parked = view.parked
        if parked.keys or parked.returning:
            age = spell_age(parked.oldest_age) if parked.keys else "-"
            grid.add_row(printable(view.name), f"{parked.keys:,}", f"{parked.messages:,}", age, f"{parked.returning:,}")
    if grid.row_count:
        out.print("", grid)
    if any(view.parked.keys for view in consumers):
        out.print("Parked keys wait behind dead letters, which `redrive dlq list` shows.")


def _print_held(consumers: Sequence[ConsumerView]) -> None:
    held = [message for view in consumers for message in view.held]
    columns = map(numbers, ("tries", "for", "next try", "behind it"))
    grid = table(Column("id", no_wrap=True), "held message", *columns, "error")
    for message in held:
        wait = message.next_try_in
        grid.add_row(
            printable(message.id),
            printable(message.message),
            f"{message.tries:,}",
            spell_duration(round(message.held_for, 1)),
            "moving" if wait is None else f"in {spell_duration(round(wait, 1))}" if wait else "due",
            f"{message.queued_behind:,}",
            printable(spell_error(message.error_type, message.error_message)[:200]),
        )
    if held:
        out.print("", grid)
    if more := sum(view.held_count for view in consumers) - len(held):
        out.print(f"and {more:,} more, held for less time")
