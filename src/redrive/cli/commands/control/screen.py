"""Shows the state of an app's processes, for people and as records."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct, to_builtins
from rich.table import Column
from rich.text import Text

from redrive.cli.terminal import numbers, out, spell_age, table
from redrive.control.overview import ConsumerView, add_up_guards, view_consumers, worst_outboxes
from redrive.control.protocol import Answer
from redrive.telemetry.logs import printable
from redrive.values import spell_duration

_STYLES = {"running": "green", "probing": "bold yellow", "paused": "bold cyan", "stopped": "dim"}


def status_records(answers: Sequence[Answer]) -> Iterator[dict[str, Any]]:
    """Yields what `status --json` writes: a record for each process, consumer, guard and outbox."""
    for answer in answers:
        yield {"kind": "process", **answer.process()}
    guards = add_up_guards(guard for answer in answers for guard in answer.guards)
    parts: dict[str, Sequence[Struct]] = {
        "consumer": view_consumers((), answers, {}),
        "guard": guards,
        "outbox": worst_outboxes(answers),
    }
    yield from ({"kind": kind, **to_builtins(part)} for kind, found in parts.items() for part in found)


def print_status(answers: Sequence[Answer]) -> None:
    """Prints the processes' answers as tables."""
    for answer in answers:
        verdict = ("not ready", "bold yellow") if answer.not_ready else ("ready", "green")
        about = f"Process {answer.pid} on {printable(answer.host)}, up {spell_duration(round(answer.uptime))}: "
        out.print(Text.assemble(about, verdict))
        for reason in answer.not_ready:
            out.print(f"  {printable(reason)}")
    consumers = view_consumers((), answers, {})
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
            grid.add_row(printable(box.name), f"{box.depth:,}", age, f"{box.deferred:,}", f"{box.set_aside:,}")
        out.print("", grid)


def _print_consumers(consumers: Sequence[ConsumerView]) -> None:
    grid = table("consumer", "state", *map(numbers, ("lag", "running", "held", "succeeded", "dead letters")))
    for view in consumers:
        state: str = view.state
        if view.processes_in_state < view.processes:
            state += f" in {view.processes_in_state} of {view.processes}"
        if view.next_probe_in is not None:
            state += f", next in {spell_duration(round(view.next_probe_in, 1))}"
        settled = view.settled
        counts = (view.in_flight, view.held_count, settled["succeeded"], settled["dead_lettered"] + settled["invalid"])
        lag = f"{view.lag.count:,}" if view.lag else "?"
        grid.add_row(printable(view.name), Text(state, _STYLES[view.state]), lag, *(f"{n:,}" for n in counts))
    if consumers:
        out.print("", grid)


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
            printable(f"{message.error_type}: {message.error_message}".removesuffix(": ")[:200]),
        )
    if held:
        out.print("", grid)
    if more := sum(view.held_count for view in consumers) - len(held):
        out.print(f"and {more:,} more, held for less time")
