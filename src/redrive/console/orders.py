"""The orders that the page gives to the app's processes. Each names the one thing that it acts on."""

from msgspec import Struct

from redrive.control.fleet import Fleet
from redrive.control.protocol import Order, Request, StuckEvent
from redrive.extras import needs_extra

with needs_extra("http"):
    from litestar.exceptions import HTTPException

# A process lists at most this many stuck events of one outbox.
_EVENTS_LISTED = 50


class PageOrder(Struct, forbid_unknown_fields=True):
    action: Order
    # The consumer or the outbox.
    name: str
    # The held message or the outbox event.
    id: str | None = None
    # When the outbox event was added. Events in different databases can have the same id, and differ in this.
    created: float | None = None
    reason: str = ""


async def request_for(order: PageOrder, fleet: Fleet, by: str) -> Request:
    """The request to the processes, unless they could take it to mean more than the page showed."""
    if order.action in ("pause", "resume"):
        return Request(order.action, order.name, by=by, reason=order.reason)
    if order.id is None:
        raise HTTPException(status_code=400, detail="The order must give the id of its message or event.")
    if order.action in ("outbox_retry", "outbox_discard"):
        await _check_event(order, fleet)
    return Request(order.action, order.name, [order.id], by)


async def stuck_events(fleet: Fleet) -> list[StuckEvent]:
    """Each event once, though several processes may relay its outbox."""
    answers = (await fleet.ask(Request("outbox_events"))).answers
    return list({(it.outbox, it.id, it.created): it for answer in answers for it in answer.events}.values())


async def _check_event(order: PageOrder, fleet: Fleet) -> None:
    """A process acts on this id in every outbox of this name, so there must be only one such event."""
    gathered = await fleet.ask(Request("outbox_events", order.name))
    if unknown := [*gathered.silent, *(text for answer in gathered.answers for text in answer.refused)]:
        raise HTTPException(status_code=503, detail=f"Nothing was changed. {unknown[0]}")
    shown = (order.id, order.created)
    if not any((it.id, it.created) == shown for answer in gathered.answers for it in answer.events):
        raise HTTPException(status_code=409, detail="This event is no longer stuck. Nothing was changed.")
    for answer in gathered.answers:
        others = [it.id for it in answer.events if (it.id, it.created) != shown]
        if order.id in others or len(others) >= _EVENTS_LISTED:
            raise HTTPException(
                status_code=409,
                detail=f"Another outbox named {order.name} may also have an event {order.id}, so nothing was changed. "
                "Call retry() or discard() on the Outbox that you mean.",
            )
