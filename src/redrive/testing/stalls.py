"""Says why a run did not end."""

from collections.abc import Iterator, Sequence

from redrive.testing.members import Member
from redrive.testing.memory.server import MemoryServer
from redrive.testing.tries import Try
from redrive.values import spell_duration, spell_error, spell_tries

_SHOWN = 10


def describe_stall(server: MemoryServer, members: Sequence[Member], tries: Sequence[Try]) -> str:
    """Lists what is unsettled, parked, running or held, for the text of `NeverIdle`."""
    lines = [
        f"{source}.{name}: {group.backlog} not settled"
        for (source, name), group in server.groups.items()
        if group.backlog
    ]
    lines += [f"{member.name}: {reason}" for member in members for reason in member.runtime.problems()]
    for member in members:
        for engine in member.runtime.engines:
            if (parked := engine.status.parked()).keys or parked.returning:
                behind = f"{parked.messages} parked behind {parked.keys} dead letters"
                lines.append(f"{member.name}: {behind}, and {parked.returning} that are to come back by themselves")
    if not members:
        lines.append("No member is running.")
    messages = list(_unfinished(members, tries))
    lines += messages[:_SHOWN]
    if len(messages) > _SHOWN:
        lines.append(f"... and {len(messages) - _SHOWN} more")
    return "\n".join(f"  {line}" for line in lines)


def _unfinished(members: Sequence[Member], tries: Sequence[Try]) -> Iterator[str]:
    for attempt in tries:
        if attempt.outcome == "running":
            yield f"{attempt.message} has been running since {spell_duration(attempt.at)}"
    for held in (held for member in members for held in member.runtime.held()):
        cause = spell_error(held.error_type, held.error_message)
        yield f"{held.message} is held after {spell_tries(held.tries)}, with {held.queued_behind} behind it: {cause}"
