"""The commands that the page gives to the app's processes. Each names the one thing that it acts on."""

from msgspec import Struct

from redrive.control.protocol import Command, Request
from redrive.extras import needs_extra

with needs_extra("http"):
    from litestar.exceptions import HTTPException


class PageCommand(Struct, forbid_unknown_fields=True):
    """A command from the page to the app's processes."""

    action: Command
    # The consumer or the outbox.
    name: str
    # The held message or the outbox event.
    id: str | None = None
    # When the outbox event was added. Events in different databases can have the same id, and differ in this.
    created: float | None = None
    reason: str = ""


def request_for(command: PageCommand, by: str) -> Request:
    """Returns the control request that carries out the page's command."""
    if command.action in ("pause", "resume"):
        return Request(command.action, command.name, by=by, reason=command.reason)
    if command.id is None:
        raise HTTPException(status_code=400, detail="The command must give the id of its message or event.")
    return Request(command.action, command.name, [command.id], by, created=command.created)
