"""Prints the engine's table of a message's states as Markdown, for docs/internals/architecture.md."""

from redrive.engine.states import TRANSITIONS


def markdown() -> str:
    """A Mermaid diagram, and then what each state means."""
    lines = ["```mermaid", "stateDiagram-v2"]
    for state, events in TRANSITIONS.items():
        for event, following in events.items():
            if following is not state:
                lines.append(f"    {_node(state.name)} --> {_node(following.name)}: {event}")
    lines += ["```", "", "| State | Meaning |", "|---|---|"]
    lines += [f"| {state.name} | {state.meaning} |" for state in TRANSITIONS]
    return "\n".join(lines)


def _node(name: str) -> str:
    return name.replace(" ", "_")


if __name__ == "__main__":
    print(markdown())
