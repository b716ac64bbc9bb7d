"""Keeps an invoice for each order."""

from redrive import Field, Router
from store.consumers.dependencies import Database
from store.database import CONCURRENCY, outbox
from store.events import ORDERS, REWARDS, OrderCancelled, OrderPaid, OrderPlaced, PointsEarned
from store.models import Invoice

router = Router()
orders = router.dispatcher(ORDERS, by=Field("type"), concurrency=CONCURRENCY)


@orders.on("order.placed")
async def issue(event: OrderPlaced, db: Database) -> None:
    """An order was placed, and needs an invoice."""
    db.add(Invoice(order_id=event.id, pence=event.pence, state="open"))


@orders.on("order.paid")
async def settle(event: OrderPaid, db: Database) -> None:
    """An order was paid, which earns a point for each pound."""
    invoice = await db.get_one(Invoice, event.id)
    invoice.state = "settled"
    earned = PointsEarned(customer=event.customer, points=invoice.pence // 100)
    await outbox.add(db, REWARDS, earned, key=event.customer)


@orders.on("order.cancelled")
async def void(event: OrderCancelled, db: Database) -> None:
    """An order was cancelled before it was paid."""
    invoice = await db.get_one(Invoice, event.id)
    invoice.state = "void"
