"""Draws the engine's table of a message's states, for docs/internals/architecture.md."""

import re

from redrive.engine.states import TRANSITIONS

_DRAWING = re.compile(r"^```mermaid\n.*?^```\n\n(?:\|[^\n]*\n)+", re.MULTILINE | re.DOTALL)


def redrawn(page: str) -> str:
    """Returns the page with its Mermaid diagram, and the table under it, made afresh."""
    moves = [(old, event, new) for old, row in TRANSITIONS.items() for event, new in row.items() if new is not old]
    # Labels on so many arrows would make the drawing too wide to read, so the table names the events.
    lines = ["```mermaid", "stateDiagram-v2"]
    lines += [f"    {_node(old.name)} --> {_node(new.name)}" for old, _, new in moves]
    lines += ["```", "", "| State | Entered by | Meaning |", "|---|---|---|"]
    for state in TRANSITIONS:
        events = sorted({f"`{event}`" for _, event, new in moves if new is state})
        lines.append(f"| {state.name} | {', '.join(events)} | {state.meaning} |")
    page, count = _DRAWING.subn("\n".join(lines) + "\n", page, count=1)
    if not count:
        raise SystemExit("The architecture guide has no Mermaid diagram with a table under it.")
    return page


def _node(name: str) -> str:
    return name.replace(" ", "_")
