"""The orders that the page gives to the app's processes. Each names the one thing that it acts on."""

from msgspec import Struct

from redrive.control.fleet import Fleet
from redrive.control.protocol import Order, Request, StuckEvent
from redrive.extras import needs_extra

with needs_extra("http"):
    from litestar.exceptions import HTTPException


class PageOrder(Struct, forbid_unknown_fields=True):
    action: Order
    # The consumer or the outbox.
    name: str
    # The held message or the outbox event.
    id: str | None = None
    # When the outbox event was added. Events in different databases can have the same id, and differ in this.
    created: float | None = None
    reason: str = ""


def request_for(order: PageOrder, by: str) -> Request:
    if order.action in ("pause", "resume"):
        return Request(order.action, order.name, by=by, reason=order.reason)
    if order.id is None:
        raise HTTPException(status_code=400, detail="The order must give the id of its message or event.")
    return Request(order.action, order.name, [order.id], by, created=order.created)


async def stuck_events(fleet: Fleet) -> list[StuckEvent]:
    """Each event once, though several processes may relay its outbox."""
    answers = (await fleet.ask(Request("outbox_events"))).answers
    return list({(it.outbox, it.id, it.created): it for answer in answers for it in answer.events}.values())
