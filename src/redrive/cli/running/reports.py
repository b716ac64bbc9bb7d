"""What `run --until-idle` says when it ends: what is parked and, after `--max-wait`, what is still held."""

from redrive.cli.terminal import count
from redrive.engine.status import HeldMessage, Parked
from redrive.runtime import Runtime
from redrive.values import spell_age, spell_duration, spell_error, spell_tries

_HELD_SHOWN = 50


def idle_report(runtime: Runtime) -> str:
    """Returns a warning of what the idle app's whole group has parked, or "" if that is nothing."""
    lines = [f"{_parked_line(name, parked)}." for name, parked in runtime.parked_when_idle().items() if parked.keys]
    advice = "`redrive dlq list` shows the letters. Replay, discard or release them, and their keys go on."
    return " ".join(["Idle, but", *lines, advice]) if lines else ""


def not_idle(waited: float) -> str:
    """Returns the first line of the report that `--max-wait` ends with."""
    return f"Not idle after {spell_duration(waited)}. Unsettled messages stay on the broker."


def not_idle_report(headline: str, runtime: Runtime) -> str:
    """Returns the headline, followed by what this process has fetched, parked and held."""
    held = runtime.held()
    lines = [headline, *runtime.problems()]
    for engine in runtime.engines:
        name, parked = engine.consumer.name, engine.status.parked()
        lines.append(f"{name}: {engine.unsettled:,} fetched and unsettled, {engine.in_flight:,} running")
        if engine.controls.paused:
            lines.append(f"{name}: {engine.controls.paused}")
        if parked.keys:
            lines.append(_parked_line(name, parked))
        if parked.returning:
            lines.append(f"{name} has {count(parked.returning, 'parked message')} that will come back unaided")
    lines += map(_held_line, held[:_HELD_SHOWN])
    if len(held) > _HELD_SHOWN:
        lines.append(f"and {len(held) - _HELD_SHOWN:,} more that have failed")
    return "\n  ".join(lines)


def _parked_line(consumer: str, parked: Parked) -> str:
    return (
        f"{consumer} has {count(parked.messages, 'message')} of {count(parked.keys, 'key')} parked behind dead "
        f"letters, for up to {spell_age(parked.oldest_age)}"
    )


def _held_line(held: HeldMessage) -> str:
    behind = f", with {held.queued_behind:,} queued behind it" if held.queued_behind else ""
    cause = spell_error(held.error_type, held.error_message).replace("\n", "\\n")
    return f"{held.message} is held after {spell_tries(held.tries)}{behind}: {cause}"
